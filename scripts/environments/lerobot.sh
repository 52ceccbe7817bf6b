conda_install python=3.12 'pytorch=2.10=cpu*' 'torchvision=0.25=cpu*' 'torchcodec=0.10=cpu*' 'numpy<2.3'
pip_install 'lerobot[training]==0.6.1' lerobot-doctor==0.2.0 --editable "$root[test]"
"$folder/bin/python" -c 'import lerobot.datasets.dataset_tools, torchcodec.decoders'  # or its tests would skip
