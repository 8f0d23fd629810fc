# Two replicas and a worker, which share nothing but your PostgreSQL database. Set `image` to your own build, and then:
#
#   kubectl create secret generic bernoullinet \
#     --from-literal=BERNOULLINET_MODELS=postgresql://USER:PASSWORD@HOST/DATABASE \
#     --from-literal=BERNOULLINET_API_KEY="$(openssl rand -hex 32)"
#   kubectl apply -f docker/kubernetes.yaml
apiVersion: v1
kind: Service
metadata:
  name: bernoullinet
spec:
  selector: { app: bernoullinet, role: server }
  ports:
    - { name: http, port: 80, targetPort: http }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: bernoullinet-server
spec:
  replicas: 2
  selector:
    matchLabels: { app: bernoullinet, role: server }
  template:
    metadata:
      labels: { app: bernoullinet, role: server }
    spec:
      enableServiceLinks: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 40
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      volumes:
        - { name: scratch, emptyDir: { sizeLimit: 8Gi } }
      containers:
        - name: server
          image: bernoullinet:0.3.0
          args: [serve, --no-train]
          envFrom:
            - secretRef: { name: bernoullinet }
          volumeMounts:
            - { name: scratch, mountPath: /tmp }
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          resources:
            requests: { cpu: "1", memory: 512Mi }
            limits: { cpu: "2", memory: 4Gi }
          ports:
            - { name: http, containerPort: 8000 }
          startupProbe:
            httpGet: { path: /health/live, port: http }
            periodSeconds: 1
            failureThreshold: 120
          livenessProbe:
            httpGet: { path: /health/live, port: http }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /health/ready, port: http }
            periodSeconds: 2
            timeoutSeconds: 5
          lifecycle: # lets the Service stop sending requests before the server stops taking them
            preStop:
              exec: { command: [sleep, "5"] }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: bernoullinet-worker
spec:
  replicas: 1
  selector:
    matchLabels: { app: bernoullinet, role: worker }
  template:
    metadata:
      labels: { app: bernoullinet, role: worker }
    spec:
      enableServiceLinks: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 40
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      volumes:
        - { name: scratch, emptyDir: { sizeLimit: 8Gi } }
      containers:
        - name: worker
          image: bernoullinet:0.3.0
          args: [worker]
          envFrom:
            - secretRef: { name: bernoullinet }
          volumeMounts:
            - { name: scratch, mountPath: /tmp }
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          resources:
            requests: { cpu: "2", memory: 1Gi }
            limits: { cpu: "4", memory: 8Gi }
          readinessProbe: # a worker that cannot reach the database is not healthy
            exec: { command: [bernoullinet, worker, --check] }
            periodSeconds: 60
            timeoutSeconds: 30
