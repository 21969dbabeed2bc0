# The endpoint, on KubeRay 1.6 or newer. The secret rayground-keys must hold RAYGROUND_API_KEY.
apiVersion: ray.io/v1
kind: RayService
metadata: {name: rayground}
spec:
  serveConfigV2: |
    applications:
      - name: rayground
        import_path: rayground.serving.application:build
        args:
          model: s3://BUCKET/runs/slides/model
          cluster: {gpus: 4}
          serve: {key_variable: RAYGROUND_API_KEY}
  rayClusterConfig:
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
      - groupName: replicas
        replicas: 1
        minReplicas: 1
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            restartPolicy: Never
            containers:
              - name: ray
                image: *image
                envFrom: *keys
                resources: {limits: {cpu: "8", memory: 96Gi, nvidia.com/gpu: "1"}}
