# A job whose processes restart inside their pods. While it trains, try:
#   trainyard stacks in-place
#   kubectl exec in-place-worker-0 -- sh -c 'kill -KILL $(cat /proc/1/task/1/children)'
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: in-place
spec:
  runPolicy:
    backoffLimit: 3
    recovery:
      restart: Job
    supervision:
      restartInPlace: true
      hangTimeout: 5m
  pytorchReplicaSpecs:
    Master:
      replicas: 1
      template:
        spec:
          containers:
            - name: pytorch
              image: pytorch/pytorch:2.13.0-cuda12.6-cudnn9-runtime
              command: [python, /example/checkpoint.py]
              env:
                - {name: STEP_SECONDS, value: "0.1"} # slow enough to disturb by hand
              volumeMounts:
                - {name: example, mountPath: /example}
                - {name: checkpoint, mountPath: /checkpoint}
          volumes:
            - {name: example, configMap: {name: in-place}}
            - {name: checkpoint, emptyDir: {}} # outlives a restart in place; a real job needs a claim too
    Worker:
      replicas: 2
      template:
        spec:
          containers:
            - name: pytorch
              image: pytorch/pytorch:2.13.0-cuda12.6-cudnn9-runtime
              command: [python, /example/checkpoint.py]
              env:
                - {name: STEP_SECONDS, value: "0.1"}
              volumeMounts:
                - {name: example, mountPath: /example}
          volumes:
            - {name: example, configMap: {name: in-place}}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: in-place
data:
  checkpoint.py: |
    """Training that survives crashes and evictions, and ends with the weights of an undisturbed run.

    Rank 0 saves every few steps and on SIGTERM. A batch depends only on the step and the rank, so a
    restarted job repeats exactly the work that was lost.
    """

    import hashlib
    import os
    import signal
    import socket
    import threading
    import time
    from pathlib import Path

    import torch
    import torch.distributed as dist
    from torch import nn

    STEPS = 300
    STEP_SECONDS = float(os.environ["STEP_SECONDS"])
    CHECKPOINT = Path("/checkpoint/state.pt")


    def make_batch(seed: int, rows: int = 64) -> tuple[torch.Tensor, torch.Tensor]:
        features = torch.randn(rows, 8, generator=torch.Generator().manual_seed(seed))
        return features, (features[:, :4].sum(dim=1).abs() > 1.35).long()


    def save(step: int, model: nn.Module, optimizer: torch.optim.Optimizer) -> None:
        partial = CHECKPOINT.with_suffix(".partial")
        torch.save({"step": step, "model": model.state_dict(), "optimizer": optimizer.state_dict()}, partial)
        partial.replace(CHECKPOINT)  # atomic, so a kill never leaves half a checkpoint
        print(f"saved {step=}")


    def restore(model: nn.Module, optimizer: torch.optim.Optimizer) -> int:
        """Load rank 0's checkpoint, if it has one, on every rank, and return its step."""
        message = [torch.load(CHECKPOINT) if CHECKPOINT.exists() else None]
        dist.broadcast_object_list(message, src=0)
        if (state := message[0]) is None:
            return 0
        model.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimizer"])
        return int(state["step"])


    def main() -> None:
        terminated = threading.Event()
        signal.signal(signal.SIGTERM, lambda *_: terminated.set())
        dist.init_process_group("gloo")
        rank, world_size = dist.get_rank(), dist.get_world_size()

        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 2))
        optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
        done = restore(model, optimizer)
        print(f"start step={done} attempt={os.environ.get('TRAINYARD_ATTEMPT', 0)}")
        # Without this flag DDP reorders its buckets after a process's first step, and a resumed run rounds differently.
        replicated = nn.parallel.DistributedDataParallel(model, find_unused_parameters=True)

        for step in range(done + 1, STEPS + 1):
            features, labels = make_batch(seed=step * world_size + rank)
            optimizer.zero_grad()
            nn.functional.cross_entropy(replicated(features), labels).backward()
            optimizer.step()
            time.sleep(STEP_SECONDS)
            stopping = terminated.is_set()
            if rank == 0 and (stopping or step % 10 == 0):
                save(step, model, optimizer)
            if stopping:
                print(f"stopped {step=}")
                return  # an exit 0 from a pod that is being removed does not count as success

        features, labels = make_batch(seed=0, rows=2000)
        accuracy = (model(features).argmax(dim=1) == labels).float().mean().item()
        weights = nn.utils.parameters_to_vector(model.parameters()).detach()
        digest = hashlib.sha256(weights.numpy().tobytes()).hexdigest()[:12]
        print(f"result {rank=} {world_size=} host={socket.gethostname()} model={digest} {accuracy=:.3f}")
        dist.barrier()
        dist.destroy_process_group()


    if __name__ == "__main__":
        main()
