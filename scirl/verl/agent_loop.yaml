- name: scirl
  _target_: scirl.verl.agent_loop.EpisodeLoop
