# Takes the nodes above REPLICAS out of the cluster, before Kubernetes deletes their pods.
#
# It fails, and so stops the upgrade, only when there are such nodes and it cannot remove them safely.
# Any other upgrade goes ahead even if the cluster is down, since it may be the repair.

# Prints the numbers above REPLICAS that have a pod, highest first.
surplus_pods() {
    for node in $(seq 7 -1 $((REPLICAS + 1))); do
        if nslookup "$NAME-$node.$DOMAIN" 2>/dev/null | grep -q '^Name:'; then echo "$node"; fi
    done
}

# Sets `leaving`, and `obstacle` if they must not be removed now.
look() {
    obstacle=
    if ! ask; then
        leaving=$(surplus_pods)
        obstacle="no node that would stay is ready and takes the login"
        return
    fi
    leaving=$(members '$1 > replicas')
    sound=$(members '$2 != "learner" && $3 == "yes"')
    for node in $(seq "$REPLICAS"); do
        echo "$sound" | grep -qx "$node" || obstacle="node $node would stay, and is not a voter that answers"
    done
}

refuse() {
    echo "$status"
    echo
    echo "Refusing to shrink the cluster to $REPLICAS: $obstacle."
    echo "Repair that, and upgrade again. Or remove the nodes yourself, and then upgrade with --no-hooks:"
    for node in $leaving; do
        echo "  $kubectl exec $NAME-1 -- warren cluster remove $node"
    done
    for node in $removed; do
        echo "Node $node is out already. To bring it back: $kubectl delete pod $NAME-$node"
    done
    exit 1
}

# One node at a time, each after a fresh look.
removed=
while look && [ -n "$leaving" ]; do
    node=$(echo "$leaving" | head -n 1)
    if [ -z "$obstacle" ] && status=$(warren cluster remove "$node" 2>&1); then
        echo "Removed node $node."
        removed="$removed $node"
    elif [ "$(date +%s)" -lt "$deadline" ]; then
        sleep 1
    else
        obstacle=${obstacle:-"node $node could not be removed"}
        refuse
    fi
done
echo "There is no node above $REPLICAS to remove."
