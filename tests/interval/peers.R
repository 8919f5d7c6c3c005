# Prints the numbers in test_peers.py. Run from the top of the repository: Rscript tests/interval/peers.R
suppressMessages({library(survival); library(icenReg)})
options(digits = 10)
d <- read.csv("jmstats/datasets/bcdeter.csv")
d$chemo <- as.integer(d$treat == 2)
d$clinic <- (seq_len(nrow(d)) - 1) %% 12
y <- Surv(ifelse(d$lower == 0, NA, d$lower), d$upper, type = "interval2")
show <- function(name, ...) cat(name, ..., "\n")
slope <- function(fit) c(fit$loglik[2], coef(fit)[["chemo"]], sqrt(vcov(fit)["chemo", "chemo"]))
for (dist in c("exponential", "weibull", "lognormal", "loglogistic")) {
  fit <- survreg(y ~ chemo, d, dist = dist)
  show(dist, slope(fit), coef(fit)[[1]])
}
show("strata", survreg(y ~ chemo + strata(chemo), d)$loglik[2])
show("sandwich", slope(survreg(y ~ chemo, d, dist = "exponential", robust = TRUE)))
show("cluster", slope(survreg(y ~ chemo, d, dist = "exponential", cluster = clinic)))
# survival 3.5.3 gives the score for the scale the wrong sign on interval-censored rows, so difference the likelihood.
fit <- survreg(y ~ chemo, d)
upper <- ifelse(is.na(d$upper), Inf, d$upper)
each <- function(p) {
  scale <- exp(p[1] + p[2] * d$chemo); shape <- exp(-p[3])
  log(ifelse(d$lower == upper, dweibull(upper, shape, scale), pweibull(upper, shape, scale) - pweibull(d$lower, shape, scale)))
}
at <- c(coef(fit), log(fit$scale))
scores <- sapply(1:3, function(j) (each(at + 1e-6 * (1:3 == j)) - each(at - 1e-6 * (1:3 == j))) / 2e-6)
show("Weibull sandwich", sqrt((fit$var %*% crossprod(scores) %*% fit$var)[2, 2]))
show("median", unlist(predict(survreg(y ~ chemo, d), data.frame(chemo = 1), type = "quantile", p = 0.5, se.fit = TRUE)))
d$upper[is.na(d$upper)] <- Inf
for (case in list(c("po", "weibull"), c("po", "lnorm"), c("po", "gamma"), c("ph", "lnorm"), c("ph", "loglogistic"))) {
  fit <- ic_par(cbind(lower, upper) ~ chemo, d, model = case[1], dist = case[2])
  show(case, fit$llk, coef(fit)[["chemo"]], sqrt(vcov(fit)["chemo", "chemo"]))
}
for (arm in 0:1) show("turnbull", ic_np(cbind(lower, upper) ~ 0, d[d$chemo == arm, ], B = c(0, 1))$llk)
