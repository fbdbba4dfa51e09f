"""`helm install` refuses these, and says why."""

import pytest

from harness.helm_chart import CHART, helm, refusal

CLIENT_CERTIFICATES = "tls.existingSecret=a,settings.tls.require_client_certificate=true"
ACCOUNTS = "auth.kubernetes.audience=warren,auth.kubernetes.serviceAccounts"
ISSUER = "auth.oauth.issuer=https://login.example.com,auth.oauth.audience=warren"
CLIENT_CA = "tls.existingSecret=a,tls.clientCa.existingSecret=b"


@pytest.mark.parametrize(
    ("values", "reason"),
    [
        ("replicas=0", "set maintenance=true"),
        ("replicas=-1", "must be 1, or from 3 to 100"),
        ("replicas=2,cluster.replicas=1", "2 nodes survive no failure"),
        ("replicas=4", "4 nodes survive no more failures than 3"),
        ("replicas=101,cluster.replicas=3", "must be 1, or from 3 to 100"),
        ("cluster.replicas=0", "must be at least 1"),
        ("cluster.replicas=-1", "must be at least 1"),
        ("replicas=5,cluster.replicas=4", "4 replicas survive no more failures than 3"),
        ("cluster.replicas=5", "must not be more than replicas, which is 3"),
        ("replicas=1,cluster.replicas=3", "must not be more than replicas, which is 1"),
        ("cluster.replicas=all", "replicas"),
        ("cluster.groups=0", "groups"),
        ("cluster.groups=257", "256"),
        ("cluster.moveRate=fast", "moveRate"),
        ("cluster.move_rate=1MiB", "move_rate"),
        ("cluster.zoneFrom=eu-west-1a", "zoneFrom"),
        ("settings.cluster.replicas=3", "replicas"),
        ("hooks.shrinkTimeoutSeconds=0", "shrinkTimeoutSeconds"),
        ("replicas=three", "replicas"),
        ("replicas=null", "replicas"),
        ("replicaCount=3", "replicaCount"),
        ("persistence.sise=1Gi", "sise"),
        ("persistence.size=10GB", "size"),
        ("resources.limit.memory=1Gi", "limit"),
        ("resources.limits.memroy=1Gi", "memroy"),
        ("podSecurityContext.runAsUsr=1", "runAsUsr"),
        ("securityContext.readOnlyRootFileSystem=true", "readOnlyRootFileSystem"),
        ("spread.zones=always", "preferred"),
        ("settings.limits.mesage_size=1", "mesage_size"),
        ("settings.limits.memory=plenty", "memory"),
        ("settings.cluster.node_timeout=3", "node_timeout"),
        ("settings.storage.scrub_rate=fast", "scrub_rate"),
        ("acceptOutage=yes", "acceptOutage"),
        ("settings.log.format=xml", "json"),
        ("settings.cluster.peers=1=elsewhere:1", "peers"),
        ("auth.username=guest", "must not be guest"),
        ("definitions.json=definitions.json", "--set-file"),
        ("definitions.json=a,definitions.existingSecret=b", "exclude each other"),
        ("tls.existingSecret=a,tls.certManager.issuerRef.name=b", "exclude each other"),
        ("tls.certManager.issuerRef.kind=Issuer", "name"),
        ("settings.amqp.plain=false", "need a certificate"),
        ("settings.amqp.product=", "product"),
        (CLIENT_CERTIFICATES, "needs settings.tls.client_ca"),
        (f"{CLIENT_CERTIFICATES},settings.tls.client_ca=/ca,settings.metrics.tls=true", "probes show no certificate"),
        ("auth.kubernetes.serviceAccounts.shop/web={read:a/b}", "needs auth.kubernetes.audience"),
        (f"{ACCOUNTS}.web={{read:a/b}}", '"web" is not of the form NAMESPACE/NAME'),
        (f"{ACCOUNTS}.shop/web=read:a/b", "shop"),
        (f"{ACCOUNTS}.shop/web={{warren.read:a/b}}", '"warren.read:a/b" of "shop/web" is no scope'),
        (f"{ACCOUNTS}.shop/web={{read:*}}", "is no scope"),
        ("auth.kubernetes.audience= ", "audience"),
        ("auth.kubernetes.apiServer=http://api", "apiServer"),
        ("auth.oauth.issuer=https://login.example.com", "both required"),
        ("auth.oauth.clientId=console", "both required"),
        ("auth.oauth.issuer=http://login.example.com,auth.oauth.audience=warren", "https://"),
        (f"{ISSUER},auth.oauth.client_id=console", "client_id"),
        (f"{ISSUER},auth.oauth.scopeAliases.ops={{read:a/b}}", "is no scope, such as warren.read:VHOST/NAME"),
        (f"{ISSUER},auth.oauth.clientSecret.existingSecret=a", "needs auth.oauth.clientId"),
        (f"{ISSUER},auth.oauth.ca.existingSecret=a,auth.oauth.ca.existingConfigMap=b", "exclude each other"),
        ("auth.certificateLogin=true", "need a certificate"),
        ("tls.clientCa.existingSecret=a", "need a certificate"),
        ("auth.certificateLogin=true,tls.existingSecret=a", "needs tls.clientCa"),
        (f"{CLIENT_CA},tls.clientCa.existingConfigMap=c", "exclude each other"),
        (f"{CLIENT_CA},settings.tls.client_ca=/ca", "exclude each other"),
        ("ingress.enabled=true", "needs ingress.host"),
        ("service.loadBalancerSourceRanges={10.0.0.0/8},service.type=NodePort", "needs service.type=LoadBalancer"),
        ("service.loadBalancerSourceRanges={10.0.0.1},service.type=LoadBalancer", "loadBalancerSourceRanges"),
        ("service.externalTrafficPolicy=Local", "needs service.type=LoadBalancer or NodePort"),
        (r"commonLabels.app\.kubernetes\.io/name=mine", "which the chart sets itself"),
        ("extraEnv[0].name=WARREN__NODE__ID", 'extraEnv: the name "WARREN__NODE__ID" is taken'),
        ("extraVolumes[0].name=data", 'extraVolumes: the name "data" is taken'),
        ("extraVolumeMounts[0].name=tmp,extraVolumeMounts[0].mountPath=/tmp/", 'the mountPath "/tmp" is taken'),
        ("extraVolumeMounts[0].name=a,extraVolumeMounts[0].mountPath=/a", "which is not in extraVolumes"),
        ("initContainers[0].name=warren,initContainers[0].image=a", 'the name "warren" is taken'),
        ("sidecars[0].name=a", "image"),
        ("backup.schedule=daily", "schedule"),
        ("backup.s3.url=https://bucket/folder", "url"),
        ("backup.s3.existingSecret=a", "needs backup.s3.url"),
        ("backup.s3.url=s3://a/b,backup.volume.existingClaim=c", "exclude each other"),
        ("backup.enabled=true,backup.extraEnv[0].name=WARREN_USER", "backup.extraEnv: the name"),
        ("backup.restore=latest", "to say where the backups are"),
        ("backup.restore=latest,backup.s3.url=s3://a/b", "needs auth.existingSecret"),
    ],
)
def test_a_bad_value_fails_the_install_with_the_reason(values, reason):
    assert reason in refusal(f"--set={values}")


def test_a_kubernetes_that_cannot_number_the_pods_is_refused():
    assert "requires kubeVersion: >=1.28" in refusal("--kube-version=1.27.9")


def test_a_release_name_that_no_service_may_have_is_refused():
    assert "set fullnameOverride" in helm("template", "1st", CHART, succeeds=False)
