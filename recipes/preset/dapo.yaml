# @package _global_
# DAPO: a wider upper clip, a mean over tokens, tied groups replaced, and no loss on episodes that ran out of tokens.
groups:
  leave_out_overlong: true

algorithm:
  adv_estimator: grpo
  filter_groups: {enable: true, metric: reward, max_num_gen_batches: 10}
actor_rollout_ref:
  actor:
    ppo_mini_batch_size: ${part:${data.train_batch_size},4}  # with one update a step, nothing is ever clipped
    shuffle: true  # or the padding for episodes left out would all fall in the last update
    loss_agg_mode: token-mean
    clip_ratio_low: 0.2
    clip_ratio_high: 0.28
    clip_ratio_c: 10.0
    use_kl_loss: false
