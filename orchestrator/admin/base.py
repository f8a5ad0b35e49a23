from collections.abc import Callable
from typing import Any

from django.contrib import admin
from django.core.exceptions import PermissionDenied, SuspiciousOperation
from django.core.handlers.exception import response_for_exception
from django.http import Http404, HttpRequest, HttpResponse
from django.template.response import TemplateResponse
from django.urls import URLPattern, path
from django.views.decorators.cache import never_cache

from orchestrator.admin.once import answer_to_a_repeat, token_of
from orchestrator.errors import Unavailable
from orchestrator.operations.record import By
from orchestrator.store import database
from orchestrator.templatetags import orchestrator_admin as show


class Console(admin.ModelAdmin):  # type: ignore[type-arg]
    change_list_template = "admin/orchestrator/list.html"
    list_display_links = None
    sortable_by = ()
    show_full_result_count = False
    show_facets = admin.ShowFacets.NEVER

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        """One permission for all, since every page links to the others' rows."""
        return request.user.has_perm("orchestrator.view_task") or self.has_operate_permission(request)

    def has_operate_permission(self, request: HttpRequest) -> bool:
        return request.user.has_perm("orchestrator.operate")

    def require_view(self, request: HttpRequest) -> None:
        if not self.has_view_permission(request):
            raise PermissionDenied

    def require_operate(self, request: HttpRequest) -> None:
        if not self.has_operate_permission(request):
            raise PermissionDenied

    def list_url(self) -> str:
        return show.url(f"{self.opts.model_name}_changelist")

    def view(self, function: Callable[..., HttpResponse]) -> Callable[..., HttpResponse]:
        """As `admin_view`. While it runs, links lead to this site, of the several that a project may have."""

        def on_this_site(request: HttpRequest, **arguments: Any) -> HttpResponse:
            token = show.site.set(self.admin_site.name)
            try:
                self.require_view(request)
                may_repeat = request.method == "POST" and self.has_operate_permission(request)
                with database.explained():
                    response = (may_repeat and answer_to_a_repeat(request)) or function(request, **arguments)
                    return response.render() if isinstance(response, TemplateResponse) else response
            except Unavailable as error:
                return HttpResponse(str(error), "text/plain; charset=utf-8", 503)
            except (Http404, PermissionDenied, SuspiciousOperation) as error:  # or the reply would skip never_cache
                return response_for_exception(request, error)
            finally:
                show.site.reset(token)

        return never_cache(self.admin_site.admin_view(on_this_site))  # a project's site may override admin_view

    def get_urls(self) -> list[URLPattern]:
        return [path("", self.view(self.changelist_view), name=f"orchestrator_{self.opts.model_name}_changelist")]

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        title = str(self.opts.verbose_name_plural).capitalize()
        return super().changelist_view(request, {"title": title, **(extra_context or {})})

    def page(self, request: HttpRequest, template: str, title: str, **context: Any) -> TemplateResponse:
        request.current_app = self.admin_site.name
        common = {
            "title": title,
            "opts": self.opts,
            "may_operate": self.has_operate_permission(request),
            "token": token_of(request),
        }
        return TemplateResponse(
            request,
            f"admin/orchestrator/{template}.html",
            {**self.admin_site.each_context(request), **common, **context},
        )


def by(request: HttpRequest, reason: str) -> By:
    return By(reason, request.user.get_username())


def number_in(request: HttpRequest, name: str, default: int = 1) -> int:
    text = request.GET.get(name, "")
    return max(1, int(text)) if text.isdecimal() and len(text) < 10 else default
