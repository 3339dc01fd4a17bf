# shellcheck shell=bash
# A one-node Kubernetes cluster for scripts/deploy-check. It must be started in network, mount and
# PID namespaces of its own: it authenticates nobody, and it ends with the PID namespace.

readonly NODE_IP=10.95.0.1 CGROUP=onceward-deploy-check

# The kubelet retunes the kernel and writes to fixed paths. None of that may reach the host.
cluster_confine() {
    local path
    for path in /run /var/lib /var/log; do mount -t tmpfs tmpfs $path; done
    for path in vm/{overcommit_memory,panic_on_oom} kernel/{panic,panic_on_oops} \
        kernel/keys/root_max{keys,bytes}; do
        cat "/proc/sys/$path" > "/run/${path##*/}"
        mount --bind "/run/${path##*/}" "/proc/sys/$path"
    done
    mount --make-rshared /
    if [[ -e /sys/fs/cgroup/cgroup.controllers ]]; then
        mkdir -p /sys/fs/cgroup/$CGROUP
    else
        for path in /sys/fs/cgroup/*/; do mkdir -p "$path$CGROUP"; done
    fi
    ip link add node type bridge
    ip address add $NODE_IP/24 dev node
    ip link set node up
    ip route add 10.96.0.0/24 dev node
}

cluster_remove_cgroups() {
    find /sys/fs/cgroup -depth -type d -path "*/$CGROUP*" -delete
}

cluster_configure() {
    mkdir cni
    cat > cni/pods.conflist <<END
{"cniVersion": "0.4.0", "name": "pods", "plugins": [{"type": "ptp",
 "ipam": {"type": "host-local", "subnet": "10.97.0.0/24", "routes": [{"dst": "0.0.0.0/0"}]}}]}
END
    cat > containerd.toml <<END
version = 2
root = "$PWD/containerd"
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/stand-in/pause:check"
restrict_oom_score_adj = true
disable_apparmor = true
cni = { bin_dir = "/usr/lib/cni", conf_dir = "$PWD/cni" }
END
    cat > kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: { anonymous: { enabled: true }, webhook: { enabled: false } }
authorization: { mode: AlwaysAllow }
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
cgroupRoot: /$CGROUP
failCgroupV1: false
failSwapOn: false
oomScoreAdj: 0
maxOpenFiles: $(ulimit -Hn)
evictionHard: { memory.available: 10Mi }
imageGCHighThresholdPercent: 100
END
    openssl genrsa -out accounts.key 2048 2> /dev/null
    echo check,check,check,system:masters > tokens.csv
    export KUBECONFIG=$PWD/kubeconfig KUBECACHEDIR=$PWD/cache
    {
        kubectl config set-cluster check --server https://$NODE_IP:6443 --insecure-skip-tls-verify
        kubectl config set-credentials check --token check
        kubectl config set-context check --cluster check --user check
        kubectl config use-context check
    } > /dev/null
}

daemon() { "$@" > "$1.log" 2>&1 & }

# Takes a directory for its state and logs, and archives of the images to load.
cluster_start() {
    pushd "$1" > /dev/null || return
    shift
    cluster_confine
    cluster_configure
    daemon containerd --config containerd.toml
    daemon etcd --data-dir /run/etcd
    daemon kube-apiserver --etcd-servers http://127.0.0.1:2379 --cert-dir certs \
        --advertise-address $NODE_IP --service-cluster-ip-range 10.96.0.0/24 \
        --token-auth-file tokens.csv --kubelet-preferred-address-types InternalIP \
        --service-account-issuer check --service-account-key-file accounts.key \
        --service-account-signing-key-file accounts.key
    eventually 120 kubectl get --raw /readyz
    local archive
    for archive; do ctr --namespace k8s.io images import "$archive" > /dev/null; done
    local client=(--kubeconfig "$KUBECONFIG")
    daemon kube-controller-manager "${client[@]}" --leader-elect=false --secure-port 0 \
        --service-account-private-key-file accounts.key --flex-volume-plugin-dir /run/plugins \
        --root-ca-file certs/apiserver.crt
    daemon kube-scheduler "${client[@]}" --leader-elect=false --secure-port 0
    daemon kubelet "${client[@]}" --config kubelet.yaml --node-ip $NODE_IP \
        --hostname-override node --volume-plugin-dir /run/plugins
    daemon kube-proxy "${client[@]}" --hostname-override node --oom-score-adj 0 \
        --conntrack-max-per-core 0 --conntrack-tcp-timeout-established 0 \
        --conntrack-tcp-timeout-close-wait 0
    eventually 120 kubectl wait --for condition=Ready node/node --timeout 1s
    eventually 60 kubectl get serviceaccount default
    popd > /dev/null || return
}
