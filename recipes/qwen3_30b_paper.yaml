# SR-Scientist's published run: its data, tools, MAPE reward and plain GRPO. docs/recipes.md lists what differs.
defaults:
  - qwen3_30b
  - _self_

protocol: paper
limits:
  turn_tokens: ${data.max_response_length}

data:
  train_files: GAIR/SR-Scientist/train.parquet
  val_files: GAIR/SR-Scientist/test.parquet
algorithm:
  rollout_correction: {rollout_is: null}
trainer:
  experiment_name: qwen3_30b_paper
  total_epochs: 2
  save_freq: 20
  test_freq: 20
