# qwen3_30b on Megatron, which can train each token on the experts that the rollout chose for it (R3).
defaults:
  - qwen3_30b
  - override model_engine: megatron
  - _self_

actor_rollout_ref:
  actor:
    strategy: megatron
    optim: {use_checkpoint_opt_param_scheduler: true}  # or a resumed run starts its schedule again
    megatron:
      tensor_model_parallel_size: 2
      expert_model_parallel_size: 8
      expert_tensor_parallel_size: 1
      param_offload: true  # to make room for the rollout engine
      optimizer_offload: true
      router_replay: {mode: R3}
      override_transformer_config:
        recompute_granularity: full
        recompute_method: uniform
        recompute_num_layers: 1
        moe_router_dtype: fp32
  rollout:
    enable_rollout_routing_replay: true
trainer:
  experiment_name: qwen3_30b_megatron
