"""The export stage: verl's merger joins the shards, and transformers must load and run the result."""

import sys
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer
from verl.model_merger.base_model_merger import ModelMergerConfig
from verl.model_merger.fsdp_model_merger import FSDPModelMerger

from scirl.errors import ScirlError
from scirl.training.run_folder import RunFolder


def export(actor: Path, target: Path, trust_remote_code: bool) -> None:
    merger = ModelMergerConfig(
        operation="merge",
        backend="fsdp",
        local_dir=str(actor),
        target_dir=str(target),
        hf_model_config_path=str(actor / "huggingface"),
        trust_remote_code=trust_remote_code,
    )
    FSDPModelMerger(merger).merge_and_save()

    tokenizer = AutoTokenizer.from_pretrained(target, trust_remote_code=trust_remote_code)
    model, report = AutoModelForCausalLM.from_pretrained(
        target, output_loading_info=True, trust_remote_code=trust_remote_code
    )
    if problems := {kind: sorted(keys)[:3] for kind, keys in report.items() if keys}:
        raise ScirlError(f"The merged weights of {actor} do not fit the model's config: {problems}.")
    with torch.no_grad():
        logits = model(**tokenizer("def equation(x, params):", return_tensors="pt")).logits
    if not logits.isfinite().all():
        raise ScirlError(f"The model in {actor} gives logits that are not finite. Resume from an earlier checkpoint.")


if __name__ == "__main__":
    run = RunFolder(sys.argv[1])
    trusted = run.read_config().actor_rollout_ref.model.trust_remote_code
    export(run.checkpoint(int(sys.argv[2])) / "actor", Path(sys.argv[3]), trusted)
