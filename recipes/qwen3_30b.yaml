# Qwen3-Coder-30B-A3B on 4 nodes of 8 H200s: 32 prompts by 8 rollouts, 20 turns.
defaults:
  - gpu
  - _self_

actor_rollout_ref:
  model:
    path: Qwen/Qwen3-Coder-30B-A3B-Instruct
  rollout:
    tensor_model_parallel_size: 4  # one of the model's four key-value heads on each GPU
    agent: {num_workers: 16}
trainer:
  experiment_name: qwen3_30b
  nnodes: 4
  n_gpus_per_node: 8
  save_freq: 10
  test_freq: 10
