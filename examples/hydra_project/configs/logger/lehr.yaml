folder:
  _target_: lehr.loggers.FolderLogger
  path: ${paths.output_dir}
