# The replicas alone: bring Postgres and an S3 bucket. See docs/operate/replicas.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - deployment.yaml
  - service.yaml
  - disruption-budget.yaml

images:
  - name: loraloom
    newName: registry.example.com/loraloom
    newTag: cuda

configMapGenerator:
  - name: loraloom
    literals:
      - LORALOOM_MODEL=HuggingFaceTB/SmolLM2-135M-Instruct
      - LORALOOM_BLOB_URL=s3://my-bucket/loraloom
      - LORALOOM_LOG_FORMAT=json
      - AWS_REGION=us-east-1
