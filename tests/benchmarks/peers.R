# Times one R package from a data frame to standard errors. Usage: Rscript peers.R WORK FILE.csv
# Prints the best time in seconds and the log-likelihood or the estimates, or nothing if the package is not installed.
given <- commandArgs(trailingOnly = TRUE)
work <- given[1]
package <- sub(":.*", "", work)
if (!suppressWarnings(suppressMessages(require(package, character.only = TRUE, quietly = TRUE)))) quit()
d <- read.csv(given[2])

interval <- function(dist) {
  d$left[d$left == 0] <- NA
  d$right[is.infinite(d$right)] <- NA
  logLik(survreg(Surv(left, right, type = "interval2") ~ x1 + x2 + x3 + x4 + x5, data = d, dist = dist))
}
allowed <- function(from, to, value) replace(matrix(0, 4, 4), cbind(from, to), value)
moves <- allowed(c(1, 1, 2, 2, 2, 3, 3), c(2, 4, 1, 3, 4, 2, 4), 0.2)
panel <- function(...) logLik(msm(state ~ t, subject = id, data = d, deathexact = 4, ...))
subjects <- function() d[!duplicated(d$id), ]
marker <- function(fixed) nlme::lme(fixed, data = d, random = ~ t | id, control = list(opt = "optim"))
cox <- function() coxph(Surv(end, died) ~ x + arm, data = subjects(), x = TRUE)

fit <- function() switch(work,
  "survival:exponential" = interval("exponential"),
  "survival:weibull" = interval("weibull"),
  "icenReg:cox" = ic_sp(cbind(left, right) ~ x1 + x2 + x3 + x4 + x5, d)$llk,
  "icenReg:odds" = ic_sp(cbind(left, right) ~ x1 + x2 + x3 + x4 + x5, d, model = "po")$llk,
  "survival:cox" = {
    coxph(Surv(left, is.finite(right)) ~ x1 + x2 + x3 + x4 + x5, d, ties = "breslow")$coefficients
  },
  "flexsurv:spline" = flexsurvspline(Surv(left, is.finite(right)) ~ x1 + x2 + x3 + x4 + x5, data = d, k = 2)$loglik,
  "flexsurv:shape" = flexsurvreg(Surv(left, is.finite(right)) ~ x1 + x2 + x3 + x4 + x5 + shape(x1), data = d, dist = "weibullPH")$loglik,
  "flexsurvcure:cure" = flexsurvcure(Surv(left, is.finite(right)) ~ x1, anc = list(scale = ~ x1 + x2 + x3 + x4 + x5), data = d,
    dist = "weibullPH")$loglik,
  "msm:plain" = panel(qmatrix = moves),
  "msm:covariates" = panel(qmatrix = moves, gen.inits = TRUE, covariates = ~ x + arm,
                           control = list(fnscale = nrow(d), maxit = 1000)),
  "msm:misclassified" = logLik(msm(state ~ t, subject = id, data = d, deathexact = 4, obstrue = first,
    qmatrix = allowed(c(1, 1, 2, 2, 3), c(2, 4, 3, 4, 4), c(0.148, 0.0171, 0.202, 0.081, 0.126)),
    ematrix = allowed(c(1, 2, 2, 3), c(2, 1, 3, 2), 0.1))),
  "msm:hidden" = logLik(msm(fev ~ t, id, transform(d, fev = ifelse(state == 3, 999, fev)),
    qmatrix = rbind(c(0, 0.9, 0.045), c(0, 0, 0.9), 0),
    deathexact = 3, hmodel = list(hmmNorm(100, 16), hmmNorm(54, 18), hmmIdent(999)), hcovariates = list(~ acute, ~ acute, NULL),
    control = list(fnscale = nrow(d), maxit = 1000))),
  "nhm:gompertz" = {
    model <- model.nhm(state ~ t, data = d, subject = id, type = "gompertz", death = TRUE, death.states = 4,
      trans = allowed(c(1, 1, 2, 2, 2, 3, 3), c(2, 4, 1, 3, 4, 2, 4), 1:7), nonh = allowed(c(1, 1, 2, 3), c(2, 4, 3, 4), 1:4))
    -nhm(model, initial = c(-2, -3.2, -1.5, -1.1, -3.2, -2, -1.2, 0, 0, 0, 0))$value
  },
  "SmoothHazard:weibull" = idm(formula01 = Hist(time = list(l, r), event = dementia) ~ gender + certif,
    formula02 = Hist(time = end, event = death, entry = e) ~ gender + certif, formula12 = ~ gender + certif,
    data = subjects())$loglik[2],
  "JM:value" = {
    # Its log-likelihood has its own quadrature error, so its estimates are handed back to be evaluated.
    k <- jointModel(marker(y ~ t + t:arm), cox(), timeVar = "t", method = "weibull-PH-aGH")$coefficients
    c(k$betas, log(k$sigma), t(chol(k$D))[c(1, 2, 4)], k$gammas, k$alpha, log(k$sigma.t))
  },
  "FastJM:shared" = {
    visits <- data.frame(d[c("id", "t", "y")], t_arm = d$t * d$arm)
    jmcs(ydata = visits, cdata = subjects()[c("id", "end", "died", "x", "arm")], long.formula = y ~ t + t_arm,
         random = ~ t | id, surv.formula = Surv(end, died) ~ x + arm, opt = "optim")
    NA
  },
  "JMbayes2:two" = {
    jm(cox(), list(marker(y ~ t), marker(y2 ~ t)), time_var = "t", data_Surv = subjects(), cores = 2)
    NA
  })

times <- c()
while (length(times) < 30 && sum(times) < 5) {
  began <- Sys.time()
  printed <- capture.output(value <- suppressWarnings(suppressMessages(fit())))
  times <- c(times, as.numeric(Sys.time() - began, units = "secs"))
}
cat(min(times), if (anyNA(value)) "nan" else sprintf("%.12g", value), "\n")
