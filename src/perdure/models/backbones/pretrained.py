"""Loading Sonata's and Concerto's published encoders, whose weights are CC BY-NC 4.0."""

import pickle
from pathlib import Path

import torch

from perdure.core.errors import InputError
from perdure.core.progress import say
from perdure.models.backbones.config import PTv3Config

_HUB = "hf://"
_DESCRIBED = {
    "enc_depths": "encoder_depths",
    "enc_channels": "encoder_channels",
    "enc_num_head": "encoder_heads",
}


def load_encoder(backbone: torch.nn.Module, config: PTv3Config, source: str) -> None:
    """Fill the whole encoder from `hf://owner/repository/file`, a `.pth` or a `.safetensors`."""
    path = _download(source) if source.startswith(_HUB) else Path(source).expanduser()
    weights, described = _read(path)
    for theirs, ours in _DESCRIBED.items():
        # The number of heads changes no shape, so a wrong one would load and give nonsense.
        if theirs in described and tuple(described[theirs]) != getattr(config, ours):
            raise InputError(
                f"{source} is another size of encoder. Set model.backbone.{ours} to "
                f"{list(described[theirs])}."
            )
    # The token stands in for hidden points in pretraining, and nothing is hidden here.
    weights.pop("embedding.mask_token", None)
    for name, value in weights.items():
        if value.ndim == 5:  # spconv's [out, x, y, z, in]
            weights[name] = value.flatten(1, 3).permute(1, 2, 0)
    state = backbone.state_dict()
    wanted = {(name, value.shape) for name, value in state.items() if not name.startswith("dec.")}
    if misfits := sorted({name for name, _ in wanted ^ {(n, v.shape) for n, v in weights.items()}}):
        raise InputError(
            f"{source} does not fit the encoder: {len(misfits)} tensors are missing, extra or of "
            f"another shape, such as {misfits[0]}. Give the checkpoint that the preset names."
        )
    backbone.load_state_dict(state | weights)


def _read(path: Path) -> tuple[dict[str, torch.Tensor], dict[str, list[int]]]:
    from safetensors import SafetensorError
    from safetensors.torch import load_file

    try:
        if path.suffix == ".safetensors":
            return load_file(path), {}
        # The published format. This reader builds tensors and plain containers, and runs no code.
        checkpoint = torch.load(path, "cpu", weights_only=True)
        return dict(checkpoint["state_dict"]), dict(checkpoint.get("config", {}))
    except OSError as error:
        raise InputError(f"{path} cannot be read. Check model.backbone.pretrained.") from error
    except (pickle.UnpicklingError, SafetensorError, RuntimeError, EOFError, LookupError) as error:
        raise InputError(
            f"{path} is damaged, or holds more than a `config` and a `state_dict` of tensors. "
            "Download it again."
        ) from error


def _download(source: str) -> Path:
    from huggingface_hub import hf_hub_download

    repository, _, name = source.removeprefix(_HUB).rpartition("/")
    say(f"Fetching {source}. Sonata's and Concerto's weights are for non-commercial use only.")
    try:
        return Path(hf_hub_download(repository, name))
    except (OSError, ValueError) as error:
        raise InputError(
            f"{source} could not be downloaded ({type(error).__name__}). Fetch {name} from "
            f"huggingface.co/{repository}, and set model.backbone.pretrained to its path."
        ) from error
