"""The GRPO stage: verl's `main_ppo`, whose task runner first adds scirl's hooks to the trainer. See patches.py."""

import ray
from omegaconf import DictConfig
from verl.trainer import main_ppo


class TaskRunner(main_ppo.TaskRunnerV1.__ray_actor_class__):
    def run(self, config: DictConfig) -> None:
        from scirl.verl.trainer import add_hooks  # here, so that the driver need not import verl's trainers

        add_hooks(config.trainer.v1.trainer_mode)
        super().run(config)


if __name__ == "__main__":
    main_ppo.TaskRunnerV1 = ray.remote(TaskRunner)
    main_ppo.main()
