
acme
m1 

acme