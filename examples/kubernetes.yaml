# Two pods, one torchrun in each. NOT RUN on a cluster: the tests cover its parts, in namespaces.
#
#     kubectl create secret generic flightrec --from-literal=secret="$(openssl rand -hex 32)"
#     kubectl apply -f kubernetes.yaml
#     kubectl logs -f job/train                # the verdict is in every pod's log
#     kubectl exec POD -- flightrec collect
#
# The image needs flightrec installed, and the claim `results` must exist, for both pods to write to.
# No privilege or capability is needed.
apiVersion: v1
kind: Service
metadata:
  name: train
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    job-name: train
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  backoffLimit: 0
  template:
    spec:
      subdomain: train
      restartPolicy: Never
      containers:
        - name: train
          image: your-image
          command: [flightrec, run, --]
          args:
            - torchrun
            - --nnodes=2
            - --nproc-per-node=gpu
            - --node-rank=$(NODE)
            - --master-addr=train-0.train
            - train.py
          env:
            - name: NODE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.annotations['batch.kubernetes.io/job-completion-index']
            - name: FLIGHTREC_COLLECTOR
              value: train-0.train:29555
            - name: FLIGHTREC_SECRET
              valueFrom:
                secretKeyRef: {name: flightrec, key: secret}
            - name: FLIGHTREC_OUT
              value: /results/flightrec-out
          volumeMounts:
            - name: results
              mountPath: /results
            - name: shared-memory
              mountPath: /dev/shm
          resources:
            limits:
              nvidia.com/gpu: 8
      volumes:
        # Incidents outlast the pods here.
        - name: results
          persistentVolumeClaim:
            claimName: results
        # A pod's own /dev/shm has 64 MB, which is too little for NCCL, the loaders and flightrec's rings.
        - name: shared-memory
          emptyDir:
            medium: Memory
