"""For router replay with SGLang, on any device. verl imports this through VERL_USE_EXTERNAL_MODULES."""

from scirl.verl import patches

patches.replace_replica("sglang", "scirl.verl.sglang_server.Replica")
