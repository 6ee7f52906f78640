# @package _global_
# Dr. GRPO: no division by the group's deviation or by an episode's length, so neither decides how much a task counts.
algorithm:
  adv_estimator: grpo
  norm_adv_by_std_in_grpo: false
actor_rollout_ref:
  actor:
    loss_agg_mode: seq-mean-token-sum-norm
    loss_scale_factor: ${data.max_response_length}  # verl's default is each micro-batch's own width
    use_kl_loss: false
