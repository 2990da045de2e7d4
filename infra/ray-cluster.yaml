# A Ray cluster on AWS for `perdure ablate`. Fill in the values in capitals, then `ray up` it.
# Run the grid on the head node, or on another machine of the cluster's network.
cluster_name: perdure
max_workers: 8
idle_timeout_minutes: 10

provider:
  type: aws
  region: us-east-1
  use_internal_ips: true
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

docker:
  image: YOUR_REGISTRY/perdure:cuda
  container_name: perdure
  run_options:
    - --shm-size=16g
    - --env RAY_AUTH_MODE=token
    - --env RAY_AUTH_TOKEN_PATH=/etc/ray/auth_token
    # The nodes reach S3 through their instance role.
    - --env AWS_EC2_METADATA_DISABLED=false
    - --env RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=1

file_mounts:
  /etc/ray/auth_token: ~/.ray/auth_token

head_node_type: head
available_node_types:
  head:
    # Trials stay off the head node.
    resources: {CPU: 0}
    node_config:
      InstanceType: m6i.xlarge
      ImageId: YOUR_IMAGE_WITH_DOCKER
      BlockDeviceMappings: [{DeviceName: /dev/sda1, Ebs: {VolumeSize: 500}}]
  gpu:
    min_workers: 1
    max_workers: 8
    resources: {CPU: 48, GPU: 4}
    node_config:
      InstanceType: g6e.12xlarge
      ImageId: YOUR_IMAGE_WITH_DOCKER
      IamInstanceProfile: {Name: YOUR_ROLE_WITH_THE_BUCKET}
      BlockDeviceMappings: [{DeviceName: /dev/sda1, Ebs: {VolumeSize: 500}}]

setup_commands: []
head_setup_commands: []
head_start_ray_commands:
  - ray stop
  - ray start --head --port=6379 --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
