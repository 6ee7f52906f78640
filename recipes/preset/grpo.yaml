# @package _global_
# GRPO as SR-Scientist ran it: advantages over the group's deviation, a mean over tokens, one update a step, no KL.
algorithm:
  adv_estimator: grpo
  norm_adv_by_std_in_grpo: true
  use_kl_in_reward: false
  rollout_correction: {rollout_is: null}
actor_rollout_ref:
  actor:
    ppo_mini_batch_size: ${data.train_batch_size}
    policy_loss: {loss_mode: vanilla}
    loss_agg_mode: token-mean
    clip_ratio_low: 0.2
    clip_ratio_high: 0.2
    use_kl_loss: false
    entropy_coeff: 0
