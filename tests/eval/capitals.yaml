# A task for lm-eval that needs no download. docs/start/migrating.md has the commands.
task: capitals
dataset_path: json
dataset_kwargs:
  data_files:
    test: tests/eval/capitals.jsonl
test_split: test
output_type: multiple_choice
doc_to_text: "The capital of {{country}} is"
doc_to_choice: cities
doc_to_target: capital
metric_list:
  - metric: acc
  - metric: acc_norm
