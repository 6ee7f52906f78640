# @package _global_
# Rollouts run a batch ahead, so that a step need not wait for its slowest episode. An update pauses them in mid-turn.
limits:
  episode_seconds: 3600  # the pauses count

algorithm:
  rollout_correction: {rollout_is: token, rollout_is_threshold: 2.0}  # some tokens come from earlier weights
trainer:
  v1:
    trainer_mode: colocate_async
    colocate_async: {num_warmup_batches: 1}
    sampler:
      max_off_policy_threshold: 4
      max_off_policy_strategy: wait  # `drop` would drop the long episodes
