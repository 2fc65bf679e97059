# yaml-language-server: $schema=suite.schema.json
name: sdxl-mini
description: SDXL's text encoders, UNet, scheduler and VAE decoder, scaled down. Needs PyTorch.
defaults:
  markers: [sdxl]
cases:
  - {id: text-encoder, source: {torch: "sdxl/parts.py:mini_text_encoder"}}
  - {id: text-encoder-2, source: {torch: "sdxl/parts.py:mini_text_encoder_2"}}
  - {id: unet, source: {torch: "sdxl/parts.py:mini_unet"}}
  - {id: scheduler, source: {torch: "sdxl/parts.py:mini_scheduler"}}
  - {id: vae-decoder, source: {torch: "sdxl/parts.py:mini_vae_decoder"}}
