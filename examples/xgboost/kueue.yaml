# A job that waits for quota in Kueue's queue `team`: see ../../docs/kueue.md. Without Kueue it starts at once.
apiVersion: kubeflow.org/v1
kind: XGBoostJob
metadata:
  name: queued
  labels:
    kueue.x-k8s.io/queue-name: team
spec:
  xgbReplicaSpecs:
    Master:
      replicas: 1
      template: &template
        spec:
          containers:
            - name: xgboost
              image: python:3.12-slim
              command: [sh, -ec]
              args:
                - |
                  pip install --quiet --root-user-action=ignore xgboost-cpu==3.4.1
                  exec python /example/train.py
              resources:
                requests: {cpu: 100m}
              volumeMounts:
                - {name: example, mountPath: /example}
          volumes:
            - {name: example, configMap: {name: queued}}
    Worker:
      replicas: 2
      template: *template
---
# A generated copy of train.py; see ../README.md.
apiVersion: v1
kind: ConfigMap
metadata:
  name: queued
data:
  train.py: |
    """Gradient boosting with XGBoost: every rank holds its own rows, and all grow the same trees."""

    import hashlib
    import os
    import socket
    import time

    import numpy as np
    import xgboost as xgb
    from xgboost.tracker import RabitTracker


    def make_data(seed: int) -> tuple[np.ndarray, np.ndarray]:
        features = np.random.default_rng(seed).normal(size=(4000, 8))
        return features, features[:, 0] + features[:, 1] ** 2 > 1


    def wait_for_tracker(host: str, port: int) -> str:
        """Return the tracker's IP address once it listens. XGBoost itself gives up within seconds."""
        deadline = time.monotonic() + 600
        while True:
            try:
                with socket.create_connection((host, port), timeout=5) as probe:
                    return str(probe.getpeername()[0])
            except OSError:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.5)


    def train() -> None:
        rank, world_size = xgb.collective.get_rank(), xgb.collective.get_world_size()
        params = {"objective": "binary:logistic", "max_depth": 4, "nthread": 1}
        model = xgb.train(params, xgb.DMatrix(*make_data(seed=1 + rank)), num_boost_round=20)

        features, labels = make_data(seed=0)
        accuracy = np.mean((model.inplace_predict(features) > 0.5) == labels)
        digest = hashlib.sha256(model.save_raw()).hexdigest()[:12]
        print(f"result {rank=} {world_size=} host={socket.gethostname()} model={digest} {accuracy=:.3f}")


    def main() -> None:
        rank, port = int(os.environ["RANK"]), int(os.environ["MASTER_PORT"])
        if rank == 0:
            xgb.set_config(verbosity=0)  # else the tracker warns of every probe by wait_for_tracker
            address = socket.gethostbyname(socket.gethostname())
            tracker = RabitTracker(int(os.environ["WORLD_SIZE"]), address, port, sortby="task")
            tracker.start()
        else:
            address = wait_for_tracker(os.environ["MASTER_ADDR"], port)

        # The tracker sorts task ids as text; padding makes its ranks equal RANK.
        with xgb.collective.CommunicatorContext(
            dmlc_tracker_uri=address, dmlc_tracker_port=port, dmlc_task_id=f"{rank:05}"
        ):
            train()
        if rank == 0:
            tracker.wait_for()


    if __name__ == "__main__":
        main()
