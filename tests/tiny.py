"""Tiny random-weight models. They test mechanics, not output quality."""

import functools

import diffusers
import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

_DECODER_SHAPE = {
    "vocab_size": 264,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
}
_COMMON_CONFIG = {"bos_token_id": 256, "eos_token_id": 256, "pad_token_id": 256, "initializer_range": 0.1}
LANGUAGE_CONFIGS = {
    "llama": {**_DECODER_SHAPE, "tie_word_embeddings": True},
    "mistral": {**_DECODER_SHAPE, "sliding_window": 6},
    "qwen2": {**_DECODER_SHAPE, "use_sliding_window": True, "sliding_window": 5, "max_window_layers": 2},
    "qwen3": {**_DECODER_SHAPE, "head_dim": 32},
    "gemma": {**_DECODER_SHAPE, "head_dim": 16},
    "gemma2": {
        **_DECODER_SHAPE,
        "head_dim": 16,
        "sliding_window": 5,
        "attn_logit_softcapping": 2.0,
        "final_logit_softcapping": 3.0,
    },
    "gemma3_text": {**_DECODER_SHAPE, "head_dim": 16, "sliding_window": 5, "sliding_window_pattern": 2},
    "phi": {**_DECODER_SHAPE, "hidden_size": 128, "partial_rotary_factor": 0.5},
    "phi3": {**_DECODER_SHAPE, "hidden_size": 128, "partial_rotary_factor": 0.5},
    "gpt2": {"vocab_size": 264, "n_embd": 64, "n_layer": 3, "n_head": 4, "n_positions": 256},
    "gpt_neox": _DECODER_SHAPE,
}


@functools.cache
def get_tokenizer():
    """Return a shared byte-level tokenizer. Copy it before modifying it."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    backend = Tokenizer(models.BPE({symbol: index for index, symbol in enumerate(alphabet)}, []))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, eos_token="<end>", pad_token="<end>", model_max_length=16
    )


def create_language_model(architecture="llama"):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(
        architecture, **LANGUAGE_CONFIGS[architecture], **_COMMON_CONFIG
    )
    model = transformers.AutoModelForCausalLM.from_config(
        config, attn_implementation="eager" if architecture == "gemma2" else None
    ).eval()
    with torch.no_grad():
        for weight in model.parameters():
            if weight.ndim == 1:  # The initial values of norms and biases would mask errors.
                weight += torch.randn_like(weight) * 0.1
    return model


def create_unconditional():
    torch.manual_seed(0)
    unet = diffusers.UNet2DModel(
        sample_size=8,
        block_out_channels=(16, 32),
        layers_per_block=1,
        norm_num_groups=8,
        down_block_types=("DownBlock2D", "AttnDownBlock2D"),
        up_block_types=("AttnUpBlock2D", "UpBlock2D"),
    )
    # Random weights that predict noise give a chaotic trajectory, which no few-step solver could match.
    return diffusers.DDPMPipeline(unet.eval(), diffusers.DDPMScheduler(prediction_type="v_prediction"))


def _create_clip(model_class=transformers.CLIPTextModel):
    config = transformers.CLIPTextConfig(
        **_COMMON_CONFIG,
        vocab_size=264,
        hidden_size=32,
        intermediate_size=32,
        num_hidden_layers=1,
        num_attention_heads=2,
        projection_dim=32,
    )
    return model_class(config).eval()


def create_vae(latent_channels, **options):
    return diffusers.AutoencoderKL(
        block_out_channels=(8, 8),
        down_block_types=("DownEncoderBlock2D",) * 2,
        up_block_types=("UpDecoderBlock2D",) * 2,
        latent_channels=latent_channels,
        norm_num_groups=4,
        **options,
    ).eval()


_BETA_SCHEDULE = {
    "beta_start": 0.00085,
    "beta_end": 0.012,
    "beta_schedule": "scaled_linear",
    "steps_offset": 1,
}
T5_CONFIG = {"vocab_size": 264, "d_model": 32, "d_kv": 8, "d_ff": 32, "num_layers": 1, "num_heads": 2}


def _create_text_unet(**options):
    torch.manual_seed(0)
    return diffusers.UNet2DConditionModel(
        sample_size=8,
        block_out_channels=(32, 32),
        layers_per_block=1,
        norm_num_groups=8,
        down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
        **options,
    ).eval()


def create_stable_diffusion():
    unet = _create_text_unet(cross_attention_dim=32)
    scheduler = diffusers.PNDMScheduler(**_BETA_SCHEDULE, skip_prk_steps=True)
    components = (create_vae(4), _create_clip(), get_tokenizer(), unet, scheduler, None, None)
    return diffusers.StableDiffusionPipeline(*components, requires_safety_checker=False)


def create_sdxl():
    unet = _create_text_unet(
        cross_attention_dim=64,
        addition_embed_type="text_time",
        addition_time_embed_dim=8,
        projection_class_embeddings_input_dim=80,
        use_linear_projection=True,
    )
    encoders = _create_clip(), _create_clip(transformers.CLIPTextModelWithProjection)
    scheduler = diffusers.EulerDiscreteScheduler(**_BETA_SCHEDULE, timestep_spacing="leading")
    return diffusers.StableDiffusionXLPipeline(
        create_vae(4), *encoders, get_tokenizer(), get_tokenizer(), unet, scheduler
    )


def create_dit():
    torch.manual_seed(0)
    shape = {"num_attention_heads": 2, "attention_head_dim": 16, "num_layers": 4, "sample_size": 8}
    transformer = diffusers.DiTTransformer2DModel(**shape, out_channels=8).eval()
    scheduler = diffusers.DDIMScheduler(clip_sample=False, prediction_type="v_prediction")
    return diffusers.DiTPipeline(transformer, create_vae(4), scheduler)


def create_sd3():
    torch.manual_seed(0)
    transformer = diffusers.SD3Transformer2DModel(
        sample_size=8,
        in_channels=4,
        out_channels=4,
        num_layers=4,
        attention_head_dim=16,
        num_attention_heads=2,
        joint_attention_dim=64,
        caption_projection_dim=32,
        pooled_projection_dim=64,
        pos_embed_max_size=16,
    )
    clip_components = []
    for _ in range(2):
        clip_components += [_create_clip(transformers.CLIPTextModelWithProjection), get_tokenizer()]
    scheduler = diffusers.FlowMatchEulerDiscreteScheduler(shift=3.0)
    return diffusers.StableDiffusion3Pipeline(
        transformer.eval(), scheduler, create_vae(4, shift_factor=0.1), *clip_components, None, None
    )


def create_wan():
    torch.manual_seed(0)
    shape = {"num_attention_heads": 2, "attention_head_dim": 12, "num_layers": 4, "ffn_dim": 32}
    transformer = diffusers.WanTransformer3DModel(**shape, text_dim=32, freq_dim=32, rope_max_seq_len=32)
    vae = diffusers.AutoencoderKLWan(base_dim=4, dim_mult=[1, 1, 1, 1], num_res_blocks=1)
    flow_config = {"use_flow_sigmas": True, "prediction_type": "flow_prediction", "flow_shift": 3.0}
    return diffusers.WanPipeline(
        tokenizer=get_tokenizer(),
        text_encoder=transformers.UMT5EncoderModel(transformers.UMT5Config(**T5_CONFIG)).eval(),
        vae=vae.eval(),
        scheduler=diffusers.UniPCMultistepScheduler(**flow_config),
        transformer=transformer.eval(),
    )


def create_flux():
    torch.manual_seed(0)
    transformer = diffusers.FluxTransformer2DModel(
        in_channels=16,
        num_layers=2,
        num_single_layers=2,
        attention_head_dim=16,
        num_attention_heads=2,
        joint_attention_dim=32,
        pooled_projection_dim=32,
        guidance_embeds=True,
        axes_dims_rope=(4, 4, 8),
    )
    return diffusers.FluxPipeline(
        scheduler=diffusers.FlowMatchEulerDiscreteScheduler(use_dynamic_shifting=True),
        vae=create_vae(4, shift_factor=0.1),
        text_encoder=_create_clip(),
        tokenizer=get_tokenizer(),
        text_encoder_2=transformers.T5EncoderModel(transformers.T5Config(**T5_CONFIG)).eval(),
        tokenizer_2=get_tokenizer(),
        transformer=transformer.eval(),
    )


PIPELINE_FACTORIES = {
    "unconditional": create_unconditional,
    "stable_diffusion": create_stable_diffusion,
    "sdxl": create_sdxl,
    "dit": create_dit,
    "sd3": create_sd3,
    "flux": create_flux,
    "wan": create_wan,
}
# The settings for the pipelines whose default output size is too large for a test.
PIPELINE_SIZES = {"flux": {"resolution": 16}, "wan": {"resolution": 32, "frames": 5}}


def create_pipeline(name):
    return PIPELINE_FACTORIES[name]()
