#!/bin/sh
# The first process of a guest, which makes a Kubernetes node of it. It must never run on the host.
# The kernel's command line sets `trimtab_guest` to 1 or 2. The addresses are explained in mod.rs.
set -eu
[ $$ = 1 ] && [ -n "${trimtab_guest:-}" ] || exit 1
own=$trimtab_guest
other=$((3 - own))

mount -t cgroup2 cgroup2 /sys/fs/cgroup
mount -t tmpfs tmpfs /run
mkdir -p /dev/pts /dev/shm /var/log /etc/cni/net.d /etc/containerd
mount -t devpts devpts /dev/pts
mount --make-rshared /
# cAdvisor looks up the root's device under this name.
ln -s nvme0n1 /dev/root
echo 'root:x:0:0::/:/bin/sh' >/etc/passwd
echo 'root:x:0:' >/etc/group
echo '127.0.0.1 localhost' >/etc/hosts
: >/etc/resolv.conf
printf '%032d\n' "$own" >/etc/machine-id
hostname "node-$own"

# A cgroup that has processes cannot pass controllers on to the Pods' cgroups, so the daemons get their own.
mkdir /sys/fs/cgroup/daemons
echo $$ >/sys/fs/cgroup/daemons/cgroup.procs
echo '+cpu +cpuset +memory +pids +hugetlb' >/sys/fs/cgroup/cgroup.subtree_control

modprobe -a virtio_net overlay br_netfilter veth nf_conntrack
echo 1 >/proc/sys/net/ipv4/ip_forward
for link in lo eth0 eth1; do ip link set "$link" up; done
ip address add 10.0.2.15/24 dev eth0
ip address add "10.0.3.$own/24" dev eth1
ip route add default via 10.0.2.2
ip route add "10.244.$other.0/24" via "10.0.3.$other"
ip route add 10.96.0.0/24 dev eth1
# QEMU's network knows nothing of the Pods' addresses.
iptables -t nat -A POSTROUTING -o eth0 -j MASQUERADE

cat >/etc/cni/net.d/pods.conflist <<CNI
{"cniVersion": "1.0.0", "name": "pods", "plugins": [{
  "type": "bridge", "isDefaultGateway": true, "hairpinMode": true,
  "ipam": {"type": "host-local", "subnet": "10.244.$own.0/24"}
}]}
CNI
cat >/etc/containerd/config.toml <<CONTAINERD
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:1"
disable_apparmor = true
cni.bin_dir = "/usr/lib/cni"
CONTAINERD
cat >/etc/kubelet.yaml <<KUBELET
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
cgroupDriver: cgroupfs
# No image can be pulled again, so none may be collected.
imageGCHighThresholdPercent: 100
KUBELET
printf 'Port 3128\nTimeout 3600\nMaxClients 500\nLogLevel Warning\n' >/etc/tinyproxy.conf

containerd >/var/log/containerd.log 2>&1 &
until [ -S /run/containerd/containerd.sock ]; do sleep 0.2; done
/mnt/kube-proxy --kubeconfig /mnt/kube-proxy.kubeconfig --cluster-cidr 10.244.0.0/16 --conntrack-max-per-core 0 \
    >/var/log/kube-proxy.log 2>&1 &
for image in /mnt/images/*.tar; do ctr --namespace k8s.io images import "$image"; done
/mnt/kubelet --config /etc/kubelet.yaml --kubeconfig "/mnt/node-$own.kubeconfig" --node-ip "10.0.3.$own" \
    >/var/log/kubelet.log 2>&1 &
tinyproxy -d -c /etc/tinyproxy.conf >/var/log/tinyproxy.log 2>&1 &
# The tests send their scripts to this port.
nc -ll -p 2222 -e sh &
echo "node.sh: started"
wait
