# The newest CPU build of torchcodec: from 0.11 on, pip's needs a CUDA build of torch.
conda_install python=3.12 'pytorch=2.10=cpu*' 'torchvision=0.25=cpu*' 'torchcodec=0.10=cpu*'
# All of its `training` extra but the experiment tracker, and what its Diffusion Policy needs.
pip_install 'lerobot[dataset,accelerate-dep]==0.7.1' 'diffusers>=0.38,<0.40' lerobot-doctor==0.2.0 \
  --editable "$root[test,torch]"
load_own_cxx_first
"$folder/bin/python" -c 'import lerobot.datasets.dataset_tools, torchcodec.decoders, diffusers, timm, transformers'  # or its tests would skip
