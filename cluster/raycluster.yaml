# A standing cluster for `rayground submit`, on KubeRay 1.6 or newer. Each role has an autoscaling group of its own.
# Submit with --set cluster.groups=true --set cluster.gpus=12.
apiVersion: ray.io/v1
kind: RayCluster
metadata: {name: rayground}
spec:
  rayVersion: 2.61.0
  authOptions: {mode: token}
  enableInTreeAutoscaling: true
  autoscalerOptions: {version: v2, idleTimeoutSeconds: 300}
  headGroupSpec:
    rayStartParams: {}
    template:
      spec:
        restartPolicy: Never
        containers:
          - name: ray
            image: &image rayground  # Build cluster/Dockerfile, push it, and name it here.
            envFrom: &keys [{secretRef: {name: rayground-keys, optional: true}}]
            resources: {limits: {cpu: "8", memory: 32Gi}}
  workerGroupSpecs:
    - groupName: trainers
      replicas: 0
      minReplicas: 0
      maxReplicas: 4
      rayStartParams: {resources: '"{\"trainer\": 1}"'}
      template: &gpu
        spec:
          restartPolicy: Never
          containers:
            - name: ray
              image: *image
              envFrom: *keys
              resources: {limits: {cpu: "8", memory: 96Gi, nvidia.com/gpu: "1"}}
    - groupName: rollouts
      replicas: 0
      minReplicas: 0
      maxReplicas: 4
      rayStartParams: {resources: '"{\"rollout\": 1}"'}
      template: *gpu
    - groupName: judges
      replicas: 0
      minReplicas: 0
      maxReplicas: 4
      rayStartParams: {resources: '"{\"judge\": 1}"'}
      template: *gpu
