#include "runtime/board/link.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/un.h>

#define CLIENT_TIMEOUT_SECONDS 5

union rights {
	char bytes[CMSG_SPACE(TCGD_LINK_MAX_FDS * sizeof(int))];
	struct cmsghdr alignment;
};

/** An abstract address needs no file, and vanishes with its listener. */
static socklen_t make_address(const char *name, struct sockaddr_un *address)
{
	*address = (struct sockaddr_un){ .sun_family = AF_UNIX };
	size_t length = strnlen(name, sizeof(address->sun_path) - 1);
	memcpy(address->sun_path + 1, name, length);
	return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + length);
}

static bool is_same_user(int fd)
{
	struct ucred peer = { 0 };
	socklen_t size = sizeof(peer);
	return getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.uid == geteuid();
}

static void set_timeout(int fd, int seconds)
{
	struct timeval limit = { .tv_sec = seconds };
	setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof(limit));
	setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof(limit));
}

struct tcgd_error *tcgd_link_listen(const char *address, int *fd)
{
	struct sockaddr_un name;
	socklen_t size = make_address(address, &name);
	TCGD_AUTO_CLOSE int listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	if (listener < 0 || bind(listener, (struct sockaddr *)&name, size) || listen(listener, SOMAXCONN))
		return tcgd_error_os("cannot open the debugger's socket");
	*fd = tcgd_take_fd(&listener);
	return NULL;
}

struct tcgd_error *tcgd_link_connect(const char *address, int timeout, int *fd)
{
	struct sockaddr_un name;
	socklen_t size = make_address(address, &name);
	TCGD_AUTO_CLOSE int link = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
	if (link < 0)
		return tcgd_error_os("cannot create a socket");
	set_timeout(link, timeout);
	if (TEMP_FAILURE_RETRY(connect(link, (struct sockaddr *)&name, size)))
		return tcgd_error_os("cannot reach the debugger");
	if (!is_same_user(link))
		return tcgd_error_new("the debugger belongs to another user");
	*fd = tcgd_take_fd(&link);
	return NULL;
}

int tcgd_link_accept(int listener)
{
	for (int fd; (fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC)) >= 0; close(fd)) {
		if (is_same_user(fd)) {
			set_timeout(fd, CLIENT_TIMEOUT_SECONDS);
			return fd;
		}
	}
	return -1;
}

struct tcgd_error *tcgd_link_send(int fd, const struct tcgd_message *message)
{
	int32_t head[2] = { (int32_t)message->kind, message->number };
	struct iovec pieces[2] = { { head, sizeof(head) },
				   { message->text, message->text ? strlen(message->text) : 0 } };
	if (pieces[1].iov_len > TCGD_LINK_MAX_TEXT)
		return tcgd_error_new("the message is longer than %d bytes", TCGD_LINK_MAX_TEXT);
	struct msghdr header = { .msg_iov = pieces, .msg_iovlen = 2 };
	union rights rights = { { 0 } };
	if (message->fd_count) {
		size_t size = (size_t)message->fd_count * sizeof(int);
		header.msg_control = &rights;
		header.msg_controllen = CMSG_SPACE(size);
		rights.alignment = (struct cmsghdr){ .cmsg_len = CMSG_LEN(size),
						     .cmsg_level = SOL_SOCKET,
						     .cmsg_type = SCM_RIGHTS };
		memcpy(rights.bytes + CMSG_LEN(0), message->fds, size);
	}
	if (TEMP_FAILURE_RETRY(sendmsg(fd, &header, MSG_NOSIGNAL)) < 0)
		return tcgd_error_os("cannot send on the debugger's socket");
	return NULL;
}

struct tcgd_error *tcgd_link_receive(int fd, struct tcgd_message *message)
{
	*message = (struct tcgd_message){ .text = calloc(1, TCGD_LINK_MAX_TEXT + 1) };
	if (!message->text)
		return tcgd_error_memory();
	int32_t head[2] = { 0 };
	struct iovec pieces[2] = { { head, sizeof(head) }, { message->text, TCGD_LINK_MAX_TEXT } };
	union rights rights = { { 0 } };
	struct msghdr header = { .msg_iov = pieces,
				 .msg_iovlen = 2,
				 .msg_control = &rights,
				 .msg_controllen = CMSG_LEN(sizeof(message->fds)) };
	ssize_t size = TEMP_FAILURE_RETRY(recvmsg(fd, &header, MSG_CMSG_CLOEXEC));
	if (size < 0)
		return errno == EAGAIN ? tcgd_error_new("no answer on the debugger's socket")
				       : tcgd_error_os("cannot receive on the debugger's socket");
	if (header.msg_controllen >= CMSG_LEN(0) && rights.alignment.cmsg_type == SCM_RIGHTS) {
		message->fd_count = (int)((rights.alignment.cmsg_len - CMSG_LEN(0)) / sizeof(int));
		memcpy(message->fds, rights.bytes + CMSG_LEN(0), (size_t)message->fd_count * sizeof(int));
	}
	if ((size_t)size < sizeof(head))
		return tcgd_error_new("the other end closed the debugger's socket");
	message->kind = (uint32_t)head[0];
	message->number = head[1];
	return NULL;
}

struct tcgd_error *tcgd_link_ask(int fd, const struct tcgd_message *message, struct tcgd_message *reply)
{
	struct tcgd_error *error = tcgd_link_send(fd, message);
	return error ? error : tcgd_link_receive(fd, reply);
}

void tcgd_message_clear(struct tcgd_message *message)
{
	for (int i = 0; i < message->fd_count; i++)
		tcgd_drop_fd(&message->fds[i]);
	free(message->text);
	*message = (struct tcgd_message){ 0 };
}
