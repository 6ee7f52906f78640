# @package _global_
# GSPO: one importance ratio for a whole episode, which a few rerouted tokens of a mixture of experts hardly move.
algorithm:
  adv_estimator: grpo
actor_rollout_ref:
  actor:
    ppo_mini_batch_size: ${part:${data.train_batch_size},4}  # with one update a step, every ratio is 1
    shuffle: true  # or the padding for episodes left out would all fall in the last update
    policy_loss: {loss_mode: gspo}
    loss_agg_mode: seq-mean-token-mean
    clip_ratio_low: 3.0e-4
    clip_ratio_high: 4.0e-4
    use_kl_loss: false
