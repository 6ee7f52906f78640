# Everything that a CPU changes.
defaults:
  - base
  - _self_

actor_rollout_ref:
  model:
    override_config: {attn_implementation: sdpa}
    enable_gradient_checkpointing: false
  actor:
    use_torch_compile: false
    fsdp_config: &fsdp
      use_torch_compile: false
      mixed_precision: {param_dtype: fp32, reduce_dtype: fp32, buffer_dtype: fp32}
  ref:
    fsdp_config: *fsdp
  rollout:
    name: hf_cpu
    dtype: float32
    tensor_model_parallel_size: ${trainer.n_gpus_per_node}  # one server per node
    agent: {num_workers: 1}  # each process that imports verl costs 0.4 GiB
transfer_queue:
  backend:
    SimpleStorage: {num_data_storage_units: 1}
trainer:
  device: cpu
  n_gpus_per_node: 1  # training ranks
ray_kwargs:
  ray_init:
    address: local
    num_cpus: null  # as many as verl reserves: Ray's CPUs are only tokens, as are its GPUs here
    num_gpus: ${trainer.n_gpus_per_node}
    include_dashboard: false
    object_store_memory: 500000000
