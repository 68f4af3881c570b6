# Two pods with two GPUs each. torchrun starts one process for each GPU.
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: gpu
spec:
  pytorchReplicaSpecs:
    Master:
      replicas: 1
      restartPolicy: Never
      template: &template
        spec:
          containers:
            - name: pytorch
              image: pytorch/pytorch:2.13.0-cuda12.6-cudnn9-runtime
              command: [torchrun, /example/gpu.py]
              env:
                - {name: NCCL_DEBUG, value: WARN}
              resources:
                limits: {nvidia.com/gpu: 2}
              volumeMounts:
                - {name: example, mountPath: /example}
                - {name: shm, mountPath: /dev/shm}
          volumes:
            - {name: example, configMap: {name: gpu}}
            # A container has only 64 MiB there by default, which is too little for NCCL.
            - {name: shm, emptyDir: {medium: Memory}}
    Worker:
      replicas: 1
      restartPolicy: Never
      template: *template
---
# A generated copy of gpu.py; see ../README.md.
apiVersion: v1
kind: ConfigMap
metadata:
  name: gpu
data:
  gpu.py: |
    """Sums a tensor over every GPU of a job, which shows that NCCL works between its pods."""

    import os

    import torch
    import torch.distributed as dist


    def main() -> None:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        dist.init_process_group("nccl")
        total = torch.ones(1, device="cuda")
        dist.all_reduce(total)
        print(f"rank {dist.get_rank()} on {torch.cuda.get_device_name()} counts {total.item():.0f} GPUs")
        dist.destroy_process_group()


    if __name__ == "__main__":
        main()
