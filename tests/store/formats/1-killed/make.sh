echo made > scripted.txt
