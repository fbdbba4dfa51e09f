# Stops an upgrade that would restart a pod while another node is down.
#
# Kubernetes replaces pods from the highest number down, and waits for each new one, but does not look at those below.
# So nodes that are down do no harm only if no working node is above them: they are then the first to be replaced.

go_ahead() {
    echo "$1"
    exit 0
}

# Sets `down` to the nodes that are down below a working one, and `first` to the highest that works.
look() {
    seen=$status down='' first=''
    sound=$(members '$2 != "learner" && $3 == "yes"')
    # Pods above the highest member are new, and Kubernetes waits for them.
    for node in $(seq "$(members '$1 <= replicas' | head -n 1)" -1 1); do
        if echo "$sound" | grep -qx "$node" && is_ready "$node"; then
            first=${first:-$node}
        elif [ -n "$first" ]; then
            down="$node${down:+ $down}"
        fi
    done
}

[ "${PRESENT_PODS:-}" != "$NEW_PODS" ] || go_ahead "This upgrade restarts no pod."
case $ACCEPT_OUTAGE in true | "$NEW_PODS") go_ahead "Not checking the nodes, since acceptOutage is $ACCEPT_OUTAGE." ;; esac

# A cluster that is down has nothing to lose, and the upgrade may be its repair. One that answers may just be electing.
while :; do
    down=
    if ask; then
        look
        [ -n "$down" ] || go_ahead "No pod will restart while another node is down."
    fi
    if [ -z "$down$answered" ] || [ "$(date +%s)" -ge "$deadline" ]; then break; fi
    sleep 1
done
[ -n "$down" ] || go_ahead "Going ahead, since no node is ready and takes the login."
[ "$down" != "$LAST_REPLACED" ] || go_ahead "Going ahead to repair node $down, at which the last upgrade stopped."

echo "$seen"
echo
echo "Refusing to restart pods: $NAME-$first would go first, which may take the majority away."
for node in $down; do
    echo "Node $node is down or not ready: $kubectl describe pod $NAME-$node"
done
echo "Repair that, and upgrade again. Or, to accept an outage, repeat this upgrade with: --set acceptOutage=$NEW_PODS"
exit 1
