# Qwen3-1.7B on one GPU of 80 GB.
defaults:
  - gpu
  - _self_

generated_tasks: {train: 512, held_out: 32, difficulty: [easy, medium], reactions: [2, 6]}

data:
  train_batch_size: 8
  apply_chat_template_kwargs: {enable_thinking: false}
actor_rollout_ref:
  model:
    path: Qwen/Qwen3-1.7B
  rollout:
    tensor_model_parallel_size: 1
    gpu_memory_utilization: 0.5
    agent: {num_workers: 2}
transfer_queue:
  backend:
    SimpleStorage: {num_data_storage_units: 2}
trainer:
  experiment_name: qwen3_1_7b
  n_gpus_per_node: 1
