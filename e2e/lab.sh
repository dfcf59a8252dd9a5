# shellcheck shell=bash
# The lab, which `cluster` sources: a real Kubernetes without Docker or internet, sealed in its own namespaces.
# It has no route out, changes no host sysctl, and stays inside the caller's cgroup. It has one node, and on request a
# spare one that can be lost.

NODE_IP=10.244.0.1
# Inside the spare node, STATE is that node's own folder.
LAB=$STATE
SPARE=$LAB/spare

lab_check_host() {
  local instead="or start a Docker engine, to use kind instead"
  [[ $EUID == 0 ]] || fail "without Docker the cluster needs root: run as root, $instead"
  [[ -d /sys/fs/cgroup/memory ]] || fail "without Docker the cluster needs cgroup v1: boot with it, $instead"
}

daemon() { local log=$STATE/log/$1.log; shift; "$@" >"$log" 2>&1 & }

await() {
  local what=$1; shift
  for _ in $(seq 720); do "$@" >/dev/null 2>&1 && return 0; sleep 0.25; done
  echo "cluster: gave up waiting for $what" >&2
  return 1
}

# One line per cgroup v1 hierarchy: its controller, and the lab's folder below the caller's own cgroup.
hierarchies() {
  local controller path
  while IFS=: read -r _ controller path; do
    [[ $controller ]] && echo "$controller /sys/fs/cgroup/${controller#name=}${path%/}/$NAME"
  done </proc/self/cgroup
  return 0
}

# enter_cgroups FOLDER: those that the folder's file `cgroups` lists.
enter_cgroups() {
  local controller dir
  while read -r controller dir; do
    mkdir -p "$dir"
    if [[ $controller == cpuset ]]; then
      cat "$dir/../cpuset.cpus" >"$dir/cpuset.cpus"
      cat "$dir/../cpuset.mems" >"$dir/cpuset.mems"
    fi
    echo "$BASHPID" >"$dir/cgroup.procs"
  done <"$1/cgroups"
}

isolate_host() {
  local controller setting
  mount -t tmpfs cgroups /sys/fs/cgroup
  while read -r controller _; do
    mkdir "/sys/fs/cgroup/${controller#name=}"
    mount -t cgroup -o "${controller/name=/none,name=}" cgroup "/sys/fs/cgroup/${controller#name=}"
  done <"$STATE/cgroups"
  # The kubelet insists on these values: show it copies, so that the host's stay as they are.
  for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    [[ -e /proc/sys/${setting%=*} ]] || continue
    echo "${setting#*=}" >"$STATE/sysctl.${setting//\//.}"
    mount --bind "$STATE/sysctl.${setting//\//.}" "/proc/sys/${setting%=*}"
  done
  for dir in /run /var/log /var/lib; do mount -t tmpfs lab "$dir"; done
  mount --make-rshared /
}

# The gate is off by default, and a version that does not know it refuses to start.
feature_gates() { [[ $LAB_IMAGE_VOLUMES == false ]] || echo ImageVolume=true; }

# Only a process in the lab's namespaces can start the next server there, so `lab_restart_api` asks this one.
serve_api() {
  while :; do
    # Without a limit, Go lets the heap double before it collects, which 120,000 workflows make too much for 24 GiB.
    GOMEMLIMIT=$(awk '/^MemTotal/ { print int($2 * 0.6) "KiB" }' /proc/meminfo) kube-apiserver \
      --etcd-servers http://127.0.0.1:2379 --advertise-address "$NODE_IP" \
      --tls-cert-file tls.crt --tls-private-key-file tls.key --cert-dir "$STATE" --token-auth-file tokens.csv \
      --authorization-mode RBAC --service-cluster-ip-range 10.96.0.0/16 --allow-privileged \
      --service-account-issuer https://kubernetes.default.svc --service-account-key-file tls.key \
      --service-account-signing-key-file tls.key --kubelet-preferred-address-types InternalIP \
      --feature-gates "$(feature_gates)" &
    read -r <api-kill
    kill -KILL $! || true
    wait $! || true
    echo >api-killed
  done
}

start_api() {
  openssl req -x509 -newkey rsa:2048 -nodes -days 30 -subj /CN=lab -keyout tls.key -out tls.crt \
    -addext "subjectAltName=IP:127.0.0.1,IP:$NODE_IP,IP:10.96.0.1,DNS:kubernetes.default.svc" 2>/dev/null
  local token
  token=$(openssl rand -hex 16)
  echo "$token,admin,admin,system:masters" >tokens.csv
  cat >kubeconfig <<YAML
apiVersion: v1
kind: Config
current-context: lab
clusters: [{name: lab, cluster: {server: "https://127.0.0.1:6443", certificate-authority: $STATE/ca.crt}}]
users: [{name: admin, user: {token: $token}}]
contexts: [{name: lab, context: {cluster: lab, user: admin, namespace: default}}]
YAML
  # rustls refuses a CA certificate as a server's own, so the server gets a leaf.
  mv tls.crt ca.crt; mv tls.key ca.key
  openssl req -x509 -newkey rsa:2048 -nodes -days 30 -subj /CN=kube-apiserver -CA ca.crt -CAkey ca.key \
    -keyout tls.key -out tls.crt -addext basicConstraints=CA:FALSE \
    -addext "subjectAltName=IP:127.0.0.1,IP:$NODE_IP,IP:10.96.0.1,DNS:kubernetes.default.svc" 2>/dev/null
  daemon etcd etcd --data-dir etcd --unsafe-no-fsync --quota-backend-bytes 8589934592
  mkfifo api-kill api-killed
  daemon apiserver serve_api
  await kube-apiserver kubectl get --raw /readyz
}

# The nodes share a bridge, and so the record of the addresses in use.
start_containerd() {
  mkdir -p cni hosts/_default
  cat >cni/10-lab.conflist <<JSON
{"cniVersion": "0.4.0", "name": "lab", "plugins": [{"type": "bridge", "bridge": "cni0", "isDefaultGateway": true,
  "hairpinMode": true,
  "ipam": {"type": "host-local", "subnet": "10.244.0.0/16", "gateway": "$NODE_IP", "dataDir": "$LAB/addresses"}}]}
JSON
  printf 'server = "http://127.0.0.1:5000"\n' >hosts/_default/hosts.toml
  cat >containerd.toml <<TOML
version = 3
root = "$STATE/containerd"
[grpc]
address = "$STATE/containerd.sock"
[plugins.'io.containerd.internal.v1.opt']
path = "$STATE/opt"
[plugins.'io.containerd.cri.v1.images']
use_local_image_pull = true
registry.config_path = "$STATE/hosts"
[plugins.'io.containerd.cri.v1.runtime']
restrict_oom_score_adj = true
disable_hugetlb_controller = true
cni = {bin_dirs = ["/usr/lib/cni"], conf_dir = "$STATE/cni"}
TOML
  daemon containerd containerd --config containerd.toml
  await containerd ctr -a "$STATE/containerd.sock" version
}

# start_kubelet FLAG...
start_kubelet() {
  cat >kubelet.yaml <<YAML
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix://$STATE/containerd.sock
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
address: $NODE_IP
healthzPort: 0
cgroupDriver: cgroupfs
failSwapOn: false
oomScoreAdj: 0
maxPods: 250
clusterDomain: cluster.local
clusterDNS: [$NODE_IP]
resolvConf: ""
registryPullQPS: 0
eventRecordQPS: ${LAB_EVENT_RATE:-50}
serializeImagePulls: false
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 100Mi, nodefs.available: 0%, imagefs.available: 0%}
volumePluginDir: $STATE/volume-plugins
YAML
  daemon kubelet kubelet --config kubelet.yaml --kubeconfig "$KUBECONFIG" --node-ip "$NODE_IP" \
    --root-dir "$STATE/kubelet" --cert-dir "$STATE/kubelet-pki" --feature-gates "$(feature_gates)" "$@"
  await "the node" kubectl wait --for=condition=Ready --timeout=1s "node/$(hostname)"
}

start_node() {
  mkdir -p s3/my-bucket
  printf '.:53 {\n kubernetes cluster.local {\n  kubeconfig %s lab\n }\n}\n' "$KUBECONFIG" >Corefile
  daemon registry /usr/bin/python3 "$HERE/registry.py" serve "$TOOLS/images"
  daemon controller-manager kube-controller-manager --kubeconfig kubeconfig --leader-elect=false --secure-port 0 \
    --service-account-private-key-file tls.key --root-ca-file ca.crt --flex-volume-plugin-dir "$STATE/volume-plugins" \
    --enable-hostpath-provisioner --kube-api-qps 200 --kube-api-burst 400
  daemon scheduler kube-scheduler --kubeconfig kubeconfig --leader-elect=false --secure-port 0
  daemon proxy kube-proxy --kubeconfig kubeconfig --cluster-cidr 10.244.0.0/16 --conntrack-max-per-core 0 --oom-score-adj 0
  daemon dns coredns -conf Corefile
  MINIO_ROOT_USER=admin MINIO_ROOT_PASSWORD=password MINIO_UPDATE=off MINIO_BROWSER=off \
    daemon s3 minio server --address "$NODE_IP:9000" --certs-dir "$STATE/s3-certs" s3
  start_containerd
  start_kubelet
  mkfifo spare-start spare-kill
  daemon spare serve_spare
  await "the default service account" kubectl get serviceaccount default
  kubectl apply -f - >/dev/null <<YAML
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: local, annotations: {storageclass.kubernetes.io/is-default-class: "true"}}
provisioner: kubernetes.io/host-path
YAML
}

# The spare node is a machine within the lab's: it shares only the network. So when its process 1 is killed, its
# kubelet, its runtime and its containers all stop at once, and nobody tells the API server.
serve_spare() {
  local words
  while read -ra words <spare-start; do
    (
      hierarchies >"$SPARE/cgroups"
      enter_cgroups "$SPARE"
      exec unshare --mount --uts --cgroup --pid --fork --mount-proc --kill-child \
        "$HERE/cluster" lab_inside_spare "${words[@]}"
    ) &
    read -r <spare-kill
    kill -KILL $! || true
    wait $! || true
    remove_cgroups "$SPARE"
    touch "$SPARE/dead"
  done
}

# lab_inside_spare NAME IMAGE...
lab_inside_spare() {
  local image
  STATE=$SPARE
  cd "$STATE" || exit
  hostname "$1"
  isolate_host
  start_containerd
  # Without --local, ctr sometimes exits before it has written the end of the archive.
  for image in "${@:2}"; do
    ctr -a "$LAB/containerd.sock" -n k8s.io images export --local image.tar "$image"
    lab_import image.tar
  done
  start_kubelet --port 10251 --register-with-taints lab/spare:NoSchedule
  touch ready
  while :; do sleep 3600 & wait $!; done
}

# Process 1 of the namespaces: when it ends, so does everything else.
lab_inside() {
  cd "$STATE" || exit
  hostname lab
  ip link set lo up
  ip link add cni0 address 02:00:00:00:00:01 type bridge
  ip address add "$NODE_IP/16" dev cni0
  ip link set cni0 up
  ip route add 10.96.0.0/16 dev cni0
  if [[ ${1:-} == --api-only ]]; then
    start_api
    await "the default service account" kubectl create serviceaccount default
  else
    # The provisioner's folder is fixed. Its empty mount point is all that stays on the host.
    mkdir -p volumes /tmp/hostpath_pv
    mount --bind volumes /tmp/hostpath_pv
    isolate_host
    start_api
    start_node
  fi
  touch ready
  while :; do sleep 3600 & wait $!; done
}

lab_up() {
  [[ ${1:-} == --api-only ]] || lab_check_host
  [[ -d $TOOLS/kubernetes-$LAB_KUBERNETES ]] || fail "Kubernetes $LAB_KUBERNETES is not installed: run $HERE/cluster install"
  mkdir "$STATE/log"
  if [[ ${1:-} == --api-only ]]; then : >"$STATE/cgroups"; else hierarchies >"$STATE/cgroups"; fi
  (
    enter_cgroups "$STATE"
    local pid=$BASHPID
    identity "$pid" >"$STATE/init"
    LAB_STATE=$STATE exec setsid unshare --net --mount --uts --cgroup --pid --fork --mount-proc --kill-child \
      "$HERE/cluster" lab_inside "$@"
  ) </dev/null >"$STATE/log/init.log" 2>&1 &
  # Each wait inside has its own limit, after which the process ends.
  until [[ -e $STATE/ready ]]; do
    kill -0 $! 2>/dev/null || fail "the cluster did not start"
    sleep 0.25
  done
  disown
}

init_pid() { cut -d' ' -f1 "$STATE/init"; }
lab_is_alive() { is_running "$STATE/init"; }
lab_exec() { exec nsenter --net="/proc/$(init_pid)/ns/net" "$@"; }
lab_import() { ctr -a "$STATE/containerd.sock" -n k8s.io images import --local "$1" >/dev/null; }

is_api_ready() (lab_exec curl --fail --noproxy '*' --cacert "$STATE/ca.crt" https://127.0.0.1:6443/readyz)

lab_restart_api() {
  echo >"$STATE/api-kill"
  read -r <"$STATE/api-killed"
  await kube-apiserver is_api_ready
}

lab_start_spare() {
  [[ $# != 0 ]] || fail "the spare node needs a name"
  [[ -p $STATE/spare-start ]] || fail "a lab with no node has no spare one"
  [[ ! -e $SPARE || -e $SPARE/dead ]] || fail "the spare node is running"
  rm -rf "$SPARE"
  mkdir -p "$SPARE/log"
  echo "$*" >"$STATE/spare-start"
  await "the spare node" test -e "$SPARE/ready" || { tail -n 10 "$STATE/log/spare.log" "$SPARE"/log/* >&2; return 1; }
}

lab_kill_spare() {
  [[ -e $SPARE && ! -e $SPARE/dead ]] || return 0
  echo >"$STATE/spare-kill"
  await "the end of the spare node" test -e "$SPARE/dead"
}

remove_cgroup() { [[ ! -d $1 ]] || find "$1" -depth -type d -delete; }

# A cgroup can be removed only when its processes have gone.
remove_cgroups() {
  local dir
  while read -r _ dir; do await "the removal of $dir" remove_cgroup "$dir"; done <"$1/cgroups"
}

lab_down() {
  if lab_is_alive; then kill -KILL "$(init_pid)"; fi
  [[ ! -e $STATE/cgroups ]] || remove_cgroups "$STATE"
}
