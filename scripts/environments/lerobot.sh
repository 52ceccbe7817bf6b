# The newest CPU build of torchcodec: from 0.11 on, pip's needs a CUDA build of torch.
conda_install python=3.12 'pytorch=2.10=cpu*' 'torchvision=0.25=cpu*' 'torchcodec=0.10=cpu*'
# All of its `training` extra but the experiment tracker.
pip_install 'lerobot[dataset,accelerate-dep]==0.7.1' lerobot-doctor==0.2.0 --editable "$root[test]"
"$folder/bin/python" -c 'import lerobot.datasets.dataset_tools, torchcodec.decoders'  # or its tests would skip
