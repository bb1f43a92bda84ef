print_config: false
