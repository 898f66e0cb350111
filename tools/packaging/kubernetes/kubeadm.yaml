# Makes kubeadm run Bulkhead as its local etcd. docs/kubernetes.md explains it.
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
etcd:
  local:
    # kubeadm adds /etcd to the repository.
    imageRepository: localhost/bulkhead
    imageTag: 3.7.4-bulkhead.0.1.0
