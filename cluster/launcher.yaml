# A cluster on AWS, for `ray up`. First make Ray's token with `ray get-auth-token --generate`.
# `ray dashboard` then tunnels the Jobs API to this machine. Submit with --set cluster.groups=true --set cluster.gpus=12.
cluster_name: rayground
max_workers: 12
idle_timeout_minutes: 5
provider: {type: aws, region: us-west-2}
auth: {ssh_user: ubuntu}
docker:
  image: rayground  # Build cluster/Dockerfile, push it, and name it here. It turns token authentication on.
  container_name: rayground
file_mounts:
  ~/.ray/auth_token: ~/.ray/auth_token

head_node_type: head
available_node_types:
  head:
    resources: {}
    node_config:
      InstanceType: m6i.2xlarge
      BlockDeviceMappings: &disk [{DeviceName: /dev/sda1, Ebs: {VolumeSize: 300}}]
  trainers:
    max_workers: 4
    resources: {trainer: 1}
    node_config: &gpu {InstanceType: p5.4xlarge, BlockDeviceMappings: *disk}
  rollouts: {max_workers: 4, resources: {rollout: 1}, node_config: *gpu}
  judges: {max_workers: 4, resources: {judge: 1}, node_config: *gpu}

# The image has everything, and its container starts empty of Ray processes.
setup_commands: []
head_setup_commands: []
head_start_ray_commands:
  - ray start --head --port=6379 --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
