# Few-bit gradients: what DDP sends, or simulated in one process
quantization:
  _target_: lehr.callbacks.quantization.GradientQuantization
  bits: 4 # 2, 4 or 8
  bucket_size: 512 # elements that share a scale
