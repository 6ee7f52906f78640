# @package _global_
# Trains adapters, with FSDP. They are merged for the rollout engine, and in the export.
actor_rollout_ref:
  model:
    lora_rank: 32
    lora_alpha: 32
    target_modules: [q_proj, k_proj, v_proj, o_proj]  # all-linear would take in a mixture's router and every expert
    lora: {merge: true}
  actor:
    optim: {lr: 1.0e-5}  # ten times the GPU recipes' rate for all weights
