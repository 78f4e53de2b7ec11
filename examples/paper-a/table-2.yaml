# The table has the first four data sets; the paper names the other three but gives no figures for them.
# It does not say whether anyone poisons, so both are run. FedProx and MOON train adversarially, as their figures imply.
name: Paper A, Table 2. Five methods on each data set
job: ../paper-a-literal.yaml
set:
  clients: 20
  partition: dirichlet:0.5
  adversarial.steps: 3
grid:
  method:
    FedAvg: {adversarial: null, aggregation.rule: mean, aggregation.trim_fraction: null}
    FedAdv: {aggregation.rule: mean, aggregation.trim_fraction: null}
    FedProx: {training.algorithm: fedprox, aggregation.rule: mean, aggregation.trim_fraction: null}
    MOON: {training.algorithm: moon, aggregation.rule: mean, aggregation.trim_fraction: null}
    Paper A: {}
  data set:
    CIFAR-10: {data: "builtin:cifar10"}
    CIFAR-100: {data: "builtin:cifar100", classes: 100}
    MNIST: {data: "builtin:mnist", model.input: [1, 28, 28], images: null, evaluation.attack.radius: 0.1}
    SVHN: {data: "builtin:svhn", images.augment: [crop]}
    Fashion-MNIST: {data: "builtin:fashion-mnist", model.input: [1, 28, 28], evaluation.attack.radius: 0.1}
    EMNIST: {data: "builtin:emnist", classes: 47, model.input: [1, 28, 28], images: null, evaluation.attack.radius: 0.1}
    STL-10: {data: "builtin:stl10", model.input: [3, 96, 96]}
  poison: [null, sign-flip:1]
seeds: [0, 1, 2]
