# A KubeRay RayJob: kubectl apply -f configs/cluster/rayjob.yaml. See docs/cluster.md.
# It needs KubeRay 1.5.1 or later, for authOptions; the Dockerfile's image, pushed to your registry and named below;
# and a ReadWriteMany claim named cardiac-data that user 1000 may write to.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: cardiqc
spec:
  entrypoint: python /cardiqc/jobs/curate.py /data/archive --out /data/run
  backoffLimit: 3  # Each retry gets a new cluster, and resumes the run.
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    enableInTreeAutoscaling: true
    authOptions: {mode: token}
    headGroupSpec:
      serviceType: ClusterIP  # The dashboard can run any code: never publish it.
      rayStartParams: {num-cpus: "0", disable-usage-stats: "true"}
      template:
        spec:
          volumes: &volumes
            - {name: data, persistentVolumeClaim: {claimName: cardiac-data}}
          containers:
            - name: ray-head
              image: &image cardiqc:0.4.0
              volumeMounts: &mounts
                - {name: data, mountPath: /data}
              resources:
                limits: {cpu: "4", memory: 16Gi}
    workerGroupSpecs:
      - groupName: cpu
        replicas: 1
        minReplicas: 1
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            volumes: *volumes
            containers:
              - name: ray-worker
                image: *image
                volumeMounts: *mounts
                resources:
                  limits: {cpu: "8", memory: 16Gi}
      - groupName: gpu
        replicas: 0
        minReplicas: 0  # A long job asks for a GPU node by itself. With 1 here, no job starts until there is one.
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            volumes: *volumes
            containers:
              - name: ray-worker
                image: *image
                volumeMounts: *mounts
                resources:
                  limits: {cpu: "4", memory: 16Gi, nvidia.com/gpu: "1"}
