apiVersion: controlplane.cluster.x-k8s.io/v1alpha2
kind: KamajiControlPlaneTemplate
metadata:
  name: berth
spec:
  template:
    spec:
      dataStoreName: default
      network: {serviceType: LoadBalancer}
      # As in the kamaji flavor, which gives the reasons.
      addons: {coreDNS: {}, kubeProxy: {}, konnectivity: {}}
      kubelet: {cgroupfs: systemd, preferredAddressTypes: [InternalIP]}
