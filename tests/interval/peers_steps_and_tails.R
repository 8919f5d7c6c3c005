# Prints the numbers in test_peers_steps_and_tails.py. Run from the top of the repository, with Rscript.
suppressMessages({library(survival); library(icenReg); library(flexsurv)})
options(digits = 8)
show <- function(name, ...) cat(name, ..., "\n")
p <- read.csv("jmstats/datasets/pbcseq.csv")
p <- transform(p[!duplicated(p$id), ], followup = futime / 365.25, died = status == 2, clinic = id %% 20)
y <- Surv(followup, died) ~ age + albumin
new <- data.frame(age = 60, albumin = 3.2)

cox <- coxph(y, p, ties = "breslow")
curve <- summary(survfit(cox, new, ctype = 1, stype = 2, conf.type = "log-log"), times = c(2, 8))
show("cox", coef(cox), sqrt(diag(vcov(cox))), 2 * diff(cox$loglik))
show("cox curve", curve$surv, curve$std.err, curve$lower, curve$upper)
show("cox.zph", cox.zph(cox)$table[1:2, "chisq"])
show("cox clusters", sqrt(diag(vcov(coxph(y, p, ties = "breslow", cluster = clinic)))))
show("martingale", residuals(cox)[1:3])
km <- summary(survfit(Surv(followup, died) ~ trt, p), rmean = 10)$table
show("kaplan-meier", km[, "rmean"], km[, "se(rmean)"], km[, "median"])

each <- function(fit, names) c(fit$loglik, fit$res.t[names, "est"], fit$res.t[names, "se"])
tight <- list(reltol = 1e-14, maxit = 5000)
spline <- flexsurvspline(Surv(followup, died) ~ albumin + gamma1(albumin) + gamma2(albumin), data = p, k = 1, control = tight,
  inits = c(-3, 1, 0, 0, 0, 0))
show("spline", each(spline, c("gamma0", "gamma1", "gamma2", "albumin", "gamma1(albumin)")))
show("gengamma", each(flexsurvreg(Surv(followup, died) ~ trt + sigma(trt) + Q(trt), data = p, dist = "gengamma", control = tight), c("trt", "sigma(trt)", "Q(trt)")))
show("gompertz", each(flexsurvreg(Surv(followup, died) ~ albumin + shape(albumin), data = p, dist = "gompertz", control = tight), c("albumin", "shape(albumin)")))

d <- read.csv("jmstats/datasets/bcdeter.csv")
d <- transform(d[is.na(d$upper) | d$lower < d$upper, ], chemo = as.integer(treat == 2), upper = ifelse(is.na(upper), Inf, upper))
for (model in c("ph", "po")) with(list(fit = ic_sp(cbind(lower, upper) ~ chemo, d, model = model)), show(model, fit$llk, coef(fit)))
