# A script on four machines with eight GPUs each, under Kubeflow's PyTorchJob.
#
#   kubectl create secret generic acc-job --from-literal=token="$(openssl rand -hex 16)"
#   kubectl apply -f pytorchjob.yaml
#
# The operator sets RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT, from which acc-launch takes each
# pod's place. The script runs in the master, and the workers lend their GPUs.
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: train
spec:
  pytorchReplicaSpecs:
    Master:
      replicas: 1
      restartPolicy: OnFailure
      template: &pod
        spec:
          terminationGracePeriodSeconds: 120 # For a handler of SIGTERM to save in.
          containers:
            - name: pytorch
              image: YOUR-IMAGE # With acc, PyTorch and the script.
              command: [acc-launch, --strategy, hsdp, --max_restarts, "20", train.py]
              env:
                - name: ACC_JOB_TOKEN
                  valueFrom:
                    secretKeyRef: { name: acc-job, key: token }
              resources:
                limits:
                  nvidia.com/gpu: 8
    Worker:
      replicas: 3
      restartPolicy: OnFailure
      template: *pod
