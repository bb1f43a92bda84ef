name: optuna
best_params:
  +x: 1.9901325256385958
best_value: 9.736705027296977e-05
