# Open MPI 4 over ssh, as mpi-operator's manifests have it. The cluster must serve v2beta1: see ../../docs/mpi.md.
apiVersion: kubeflow.org/v2beta1
kind: MPIJob
metadata:
  name: mpi-ssh
spec:
  slotsPerWorker: 1
  launcherCreationPolicy: WaitForWorkersReady
  mpiReplicaSpecs:
    Launcher:
      replicas: 1
      template:
        spec:
          containers:
            - name: mpi
              image: debian:12-slim
              command: [sh, -ec]
              args:
                - |
                  if ! command -v mpirun; then
                    apt-get update
                    apt-get install -y --no-install-recommends openmpi-bin openssh-server python3-mpi4py python3-numpy
                  fi
                  # The job's keys are mounted over ~/.ssh, where ssh therefore cannot note a host's key.
                  printf 'StrictHostKeyChecking no\nUserKnownHostsFile /dev/null\n' >/etc/ssh/ssh_config.d/mpi.conf
                  exec mpirun --allow-run-as-root --bind-to none python3 /example/train.py
              volumeMounts:
                - {name: example, mountPath: /example}
          volumes:
            - {name: example, configMap: {name: mpi-ssh}}
    Worker:
      replicas: 2
      template:
        spec:
          containers:
            - name: mpi
              image: debian:12-slim
              command: [sh, -ec]
              args:
                - |
                  if ! command -v mpirun; then
                    apt-get update
                    apt-get install -y --no-install-recommends openmpi-bin openssh-server python3-mpi4py python3-numpy
                  fi
                  mkdir -p /run/sshd
                  # Anyone may write to the folder of a mounted Secret, which sshd otherwise refuses.
                  exec /usr/sbin/sshd -De -o StrictModes=no
              readinessProbe:
                tcpSocket: {port: 22}
                periodSeconds: 1
              volumeMounts:
                - {name: example, mountPath: /example}
          volumes:
            - {name: example, configMap: {name: mpi-ssh}}
---
# A generated copy of train.py; see ../README.md.
apiVersion: v1
kind: ConfigMap
metadata:
  name: mpi-ssh
data:
  train.py: |
    """Logistic regression over MPI: every rank holds its own rows, and an all-reduce averages the gradients."""

    import hashlib
    import socket

    import numpy as np
    from mpi4py import MPI


    def make_data(seed: int) -> tuple[np.ndarray, np.ndarray]:
        features = np.random.default_rng(seed).normal(size=(2000, 8))
        return features, features.sum(axis=1) > 0


    def main() -> None:
        rank, world_size = MPI.COMM_WORLD.rank, MPI.COMM_WORLD.size
        if rank == 0:
            print(MPI.Get_library_version().split(",")[0])

        features, labels = make_data(seed=1 + rank)
        weights = np.zeros(8)
        for _ in range(30):
            gradient = features.T @ (1 / (1 + np.exp(-features @ weights)) - labels) / len(labels)
            MPI.COMM_WORLD.Allreduce(MPI.IN_PLACE, gradient)
            weights -= gradient / world_size

        features, labels = make_data(seed=0)
        accuracy = np.mean((features @ weights > 0) == labels)
        digest = hashlib.sha256(weights.tobytes()).hexdigest()[:12]
        print(f"result {rank=} {world_size=} host={socket.gethostname()} model={digest} {accuracy=:.3f}")


    if __name__ == "__main__":
        main()
