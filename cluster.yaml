# A Ray cluster on AWS: a small head, CPU workers that read and enhance, and GPU workers for the models.
# From this folder:  ray up cluster.yaml.  See docs/cluster.md.
cluster_name: cardiqc
max_workers: 4
idle_timeout_minutes: 10

provider:
  type: aws
  region: eu-west-1
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # The head only plans the job and writes its results.
    node_config:
      InstanceType: m6i.xlarge
      BlockDeviceMappings: &disk
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 200, Encrypted: true}}
  # A long job asks for more nodes, up to max_workers. One that starts with no GPU node up stays on CPUs.
  cpu_worker:
    min_workers: 1
    max_workers: 2
    resources: {}
    node_config: {InstanceType: c6i.2xlarge, BlockDeviceMappings: *disk}
  gpu_worker:
    min_workers: 1
    max_workers: 2
    resources: {}
    node_config: {InstanceType: g5.2xlarge, BlockDeviceMappings: *disk}

# Only the project's own files are copied, never a run or an archive that lies beside them.
file_mounts:
  ~/cardiqc/cardiqc_ray: ./cardiqc_ray
  ~/cardiqc/jobs: ./jobs
  ~/cardiqc/configs: ./configs
  ~/cardiqc/pyproject.toml: ./pyproject.toml
  ~/cardiqc/README.md: ./README.md
  ~/cardiqc/LICENSE: ./LICENSE

# The image needs Python 3.11 or later as python3. Mount the archive here too, at one path on every node.
setup_commands:
  - sudo apt-get update -qq && sudo apt-get install -qq -y libgl1 libglib2.0-0
  - python3 -m pip install ~/cardiqc boto3

head_start_ray_commands:
  - ray stop
  - >-
    ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml

worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
