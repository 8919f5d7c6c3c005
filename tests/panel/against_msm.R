# The numbers in test_fit.py and test_quantities.py. From the repository's root: Rscript tests/panel/against_msm.R
library(msm)
raw <- read.csv("jmstats/datasets/pbcseq.csv")
d <- data.frame(id = raw$id, t = raw$day / 365.25, state = findInterval(raw$bili, c(2, 6)) + 1, age = raw$age)
last <- raw[!duplicated(raw$id), ]
d <- rbind(d, data.frame(id = last$id, t = last$futime / 365.25, state = ifelse(last$status == 2, 4, 99), age = last$age))
d <- d[order(d$id, d$t), ]
q <- rbind(c(0, .1, 0, .01), c(.1, 0, .3, .03), c(0, .2, 0, .3), 0)
run <- function(...) msm(state ~ t, id, d, qmatrix = q, deathexact = 4, censor = 99, censor.states = 1:3, center = FALSE,
  control = list(fnscale = 1000, reltol = 1e-11, maxit = 200), ...)
options(digits = 9)
plain <- run()
print(list(logLik(plain), totlos.msm(plain, tot = 10, discount = 0.03), envisits.msm(plain, tot = 10),
  ppass.msm(plain, tot = 5)[, 3], efpt.msm(plain, tostate = 3:4), sojourn.msm(plain)))
cut <- run(pci = 4.01, fixedpars = TRUE, covinits = list("timeperiod[4.01,Inf)" = c(.5, -.3, .2, .1, .4, -.2, .3)))
print(list(logLik(cut), pmatrix.msm(cut, t = 5, t1 = 2)))
